-- The dead letters with the ids $1.
select letter.id, letter.queue, letter.group_name, letter.partition,
    (select p.name from freshq.partitions p where p.id = letter.partition) as partition_name,
    letter."offset", letter.created_at, letter.failed_at, letter.retries, letter.error, letter.frames
from unnest($1) wanted(id),
    lateral (select * from freshq.dead_letters letter where letter.id = wanted.id limit 1) letter
order by letter.id

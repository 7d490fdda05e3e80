-- The newest message in queue $1, or only in its partition named $2, whose transaction id has the hash $3.
-- One that is cancelled already is given only if no other partition has one.
select p.id as partition, found."offset", found.at as created_at,
    exists (select from freshq.cancelled mark where mark.partition = p.id and mark."offset" = found."offset") as is_cancelled
from freshq.partitions p, lateral (
    select s.at, s.next - s.count + (position($3 in s.hashes) - 1) / 16 as "offset" from freshq.segments s
    where s.partition = p.id and position($3 in s.hashes) % 16 = 1 order by s.next desc limit 1) found
where p.queue = $1 and ($2 is null or p.name = $2)
order by is_cancelled, found.at desc limit 1

-- The dead letters of tenant $1 that match every other parameter which is not null.
from freshq.dead_letters letter join freshq.queues q on q.id = letter.queue
where q.tenant = $1
    and ($2 is null or letter.queue = $2)
    and ($3 is null or letter.group_name = $3)
    and ($4 is null or letter.partition = $4)
    and ($5 is null or (select p.name from freshq.partitions p where p.id = letter.partition) = $5)
    and ($6 is null or letter.hash = $6)
    and ($7 is null or letter.id = $7)
    and ($8 is null or letter.id > $8)
    and ($9 is null or letter.failed_at >= $9)
    and ($10 is null or letter.failed_at <= $10)
    and ($11 is null or letter.id <= $11)

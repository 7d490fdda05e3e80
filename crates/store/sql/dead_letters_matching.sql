from freshq.dead_letters d join freshq.queues q on q.id = d.queue
where q.tenant = $1 and ($2 is null or d.queue = $2) and ($3 is null or d.group_name = $3)
    and ($4 is null or d.partition = $4) and ($5 is null or d.hash = $5) and ($6 is null or d.id = $6)
    and ($7 is null or d.failed_at >= $7) and ($8 is null or d.failed_at <= $8)
    and ($9 is null or (select p.name from freshq.partitions p where p.id = d.partition) = $9)
    and ($10 is null or d.id <= $10)

-- The newest $5 messages whose transaction id has the hash $4: in the queues $1, and only in the partition $2 or the one
-- named $3 unless those are null. Ids have no index, so it reads those of every segment there.
select p.id as partition, s.next - s.count + place as low, s.next - s.count + place + 1 as high
from freshq.partitions p,
    lateral (
        -- The empty string makes it read the stored value once, and not for each place.
        select s.at, s.next, s.count, s.hashes || ''::bytea as hashes from freshq.segments s
        where s.partition = p.id and position($4 in s.hashes) > 0 order by s.next desc limit $5) s,
    generate_series(0, s.count - 1) place
where p.queue = any($1) and ($2 is null or p.id = $2) and ($3 is null or p.name = $3)
    and substring(s.hashes from 16 * place + 1 for 16) = $4
order by s.at desc, low desc limit $5

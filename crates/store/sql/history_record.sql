-- Stores the samples $2 of the queues $1, at most once in $3 seconds, and deletes some that are older
-- than $4 seconds.
with expired as (
    delete from freshq.history where ctid = any(array(
        select ctid from freshq.history where at < now() - make_interval(secs => $4) order by at limit 10000))
)
insert into freshq.history (queue, at, retained_bytes, groups)
select sample.queue, date_bin(make_interval(secs => $3), now(), 'epoch'),
    freshq.disk_bytes(sample.queue, total.bytes, total.segments, total.partitions), sample.groups
from unnest($1, $2) sample(queue, groups) left join freshq.totals total on total.queue = sample.queue
on conflict do nothing

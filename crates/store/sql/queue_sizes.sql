-- The sizes of the queues $1. Growth is at the pace of the last hour, and is taken over at least a minute.
with sums as (
    select queue, sum(messages) as messages, sum(segments) as segments, sum(partitions) as partitions,
        freshq.disk_bytes(queue, sum(bytes), sum(segments), sum(partitions)) as bytes
    from (table freshq.totals union all table freshq.tallies) parts group by queue
)
select q.id as queue,
    coalesce(sums.messages, 0) as messages,
    coalesce(sums.segments, 0) as segments,
    coalesce(sums.bytes, 0) as bytes,
    coalesce(sums.partitions, 0) as partitions,
    (select count(*) from freshq.dead_letters letter where letter.queue = q.id) as dead_letters,
    (growth.bytes * 86400 / greatest(growth.seconds, 60))::int8 as growth_per_day
from freshq.queues q
    left join sums on sums.queue = q.id
    left join lateral (
        select h.at, h.retained_bytes from freshq.history h where h.queue = q.id and h.at < now() - interval '1 hour'
        order by h.at desc limit 1) past on true,
    lateral (
        select coalesce(sums.bytes, 0) - coalesce(past.retained_bytes, 0) as bytes,
            extract(epoch from now() - greatest(past.at, q.created_at, now() - interval '1 hour')) as seconds) growth
where q.id = any($1)

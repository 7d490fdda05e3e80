with recent as (
    select queue, sum(messages) as messages, sum(segments) as segments, sum(bytes) as bytes,
        sum(partitions) as partitions
    from (select * from freshq.totals union all select * from freshq.tallies) t group by queue
)
select q.id as queue, coalesce(r.messages, 0) as messages, coalesce(r.segments, 0) as segments,
    coalesce(r.bytes, 0) as bytes, coalesce(r.partitions, 0) as partitions,
    (select count(*) from freshq.dead_letters d where d.queue = q.id) as dead_letters,
    ((coalesce(r.bytes, 0) - coalesce(past.retained_bytes, 0)) * 86400
        / greatest(60, extract(epoch from now() - greatest(past.at, q.created_at, now() - interval '1 hour'))))::int8
        as growth_per_day
from freshq.queues q left join recent r on r.queue = q.id left join lateral (
    select h.at, h.retained_bytes from freshq.history h where h.queue = q.id and h.at < now() - interval '1 hour'
    order by h.at desc limit 1) past on true
where $1 is null or q.id = any($1)

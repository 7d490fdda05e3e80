-- The spans of offsets that hold the newest $6 messages created from $3 up to $4, in the queues $1 or
-- only in their partition named $2, and only with the status $5 unless that is null. Unless they are null too, it
-- begins after the message that was created at $7 in the partition $8 at the offset $9.
with candidates as (
    select head, head.partition, head.queue, head.low, head.at from freshq.heads head
    where head.queue = any($1) and not head.empty and head.since < $4 and head.at >= $3
        and ($7 is null or head.since <= $7)
        and ($2 is null
            or head.partition in (select p.id from freshq.partitions p where p.queue = any($1) and p.name = $2))
    order by head.at desc, head.partition desc
), spans as materialized (
    select candidate.partition, span.low, span.high, span.high = (candidate.head).next as reaches_the_end,
        row_number() over () as number
    from candidates candidate,
        -- These may also hold messages of another status, which the broker leaves out.
        lateral (
            with standings as (
                select g.id, freshq.position(candidate.head, stored.position, g.start_at) as position,
                    case when stored.lease <> 0 and stored.until > now() then stored.lease_end end as leased_up_to,
                    -- The named groups say what is completed or, if there is none, queue mode does.
                    rank() over (order by g.name = '__QUEUE_MODE__') = 1 as sets_the_pace
                from freshq.groups g left join freshq.cursor(g.id, candidate.partition) stored on true
                where g.queue = candidate.queue and $5 is not null
            ), parts(offsets) as (
                select case $5 when 'pending' then int8range(done_up_to, null) when 'completed' then int8range(null, done_up_to)
                    when 'processing' then 'empty' else int8range(null, null) end
                from (select coalesce(min(position), candidate.low) as done_up_to from standings where sets_the_pace) slowest
                union all
                select int8range(position, leased_up_to) from standings where $5 = 'processing' and leased_up_to > position
                union all
                select int8range(r.first, r.next) from standings
                    join freshq.open_ranges r on r.group_id = standings.id and r.partition = candidate.partition
                where ($5 = 'pending' and sets_the_pace) or ($5 = 'processing' and r.leased_until > now())
            )
            select lower(joined) as low, upper(joined) as high from unnest((select range_agg(offsets) from parts)) joined
        ) with_status,
        lateral (
            select greatest(freshq.offset_at(candidate.head, $3), with_status.low) as low,
                least(freshq.offset_at(candidate.head, $4), with_status.high, case
                    when candidate.partition > $8 then freshq.offset_at(candidate.head, $7)
                    when candidate.partition = $8 then $9
                    when candidate.partition < $8 then freshq.offset_at(candidate.head, $7 + interval '1 microsecond')
                end) as high
            offset 0
        ) span
    where span.low < span.high
), newest as (
    -- Once enough spans reach the end of their partition, no later candidate can have a message among the newest.
    select * from (table spans limit (select number from spans where reaches_the_end offset $6 - 1 limit 1)) span
    order by (
        select last.at from freshq.segments last where last.partition = span.partition and last.next >= span.high
        order by last.next limit 1) desc, span.partition desc, span.high desc
    limit $6
)
select span.partition, greatest(span.low, s.next - s.count) as low, least(span.high, s.next) as high
from newest span, lateral (
    select s.next, s.count, s.at from freshq.segments s
    where s.partition = span.partition and s.next > span.low and s.next <= (
        select last.next from freshq.segments last where last.partition = span.partition and last.next >= span.high
        order by last.next limit 1)
    order by s.next desc limit $6) s
order by s.at desc, span.partition desc, high desc
limit $6

-- The ranges of offsets that hold the newest $6 messages with status $5 created from $3 up to $4,
-- in the queues $1 or only their partition $2.
with heads as (
    select h as head, h.partition, h.queue, h.low, h.at from freshq.heads h
    where h.queue = any($1) and not h.empty and h.since < $4 and h.at >= $3
        and ($2 is null or h.partition in (select p.id from freshq.partitions p where p.queue = any($1) and p.name = $2))
    order by h.at desc
), ranges as (
    select h.partition, h.queue, r.* from heads h, lateral (
        select coalesce(min(s.position), h.low) as done,
            coalesce(max(s.lease_end) filter (where s.live), 0) as leased
        from (
            select freshq.position(h.head, c.position, g.start_at) as position, c.lease_end,
                c.lease <> 0 and c.until > now() as live, rank() over (order by g.name = '__QUEUE_MODE__') as rank
            from freshq.groups g left join freshq.cursor(g.id, h.partition) c on true
            where g.queue = h.queue and $5 is not null) s
        where s.rank = 1
    ) progress, lateral (
        select greatest(freshq.offset_at(h.head, $3),
                case $5 when 'pending' then greatest(done, leased) when 'processing' then done end) as first,
            least(freshq.offset_at(h.head, $4), case $5 when 'completed' then done when 'processing' then leased end)
                as last offset 0
    ) r
    where r.first < r.last limit 2 * $6 + 1000
), newest as (
    select r.partition, r.queue, s.at, greatest(r.first, s.next - s.count) as first, least(r.last, s.next) as last
    from ranges r, lateral (
        select s.next, s.count, s.at from freshq.segments s
        where s.partition = r.partition and s.next > r.first and s.next <= (
            select e.next from freshq.segments e where e.partition = r.partition and e.next >= r.last
            order by e.next limit 1)
        order by s.next desc limit $6) s
    order by s.at desc, r.partition desc, s.next desc limit $6
)
select partition, queue, first, last from newest

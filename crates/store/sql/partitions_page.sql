-- Partitions of queue $1 after the name $3, each with the backlog of the slowest of the groups $2.
select p.id, p.name, p.created_at, h.next - h.low as total, h.next - coalesce(slowest.position, h.low) as pending,
    coalesce(slowest.leased, 0) as processing,
    (select count(*) from freshq.dead_letters d where d.partition = p.id) as dead_letters,
    (select s.at from freshq.segments s where s.partition = p.id and s.next > coalesce(slowest.position, h.low)
        order by s.next limit 1) as oldest,
    case when not h.empty then h.at end as newest
from (select * from freshq.partitions p where p.queue = $1 and p.name > $3 order by p.name limit $4) p
    cross join freshq.head(p.id) h
    left join lateral (
        select freshq.position(h, c.position, g.start_at) as position,
            case when c.lease <> 0 and c.until > now() then c.lease_end - c.position end as leased
        from freshq.groups g left join freshq.cursor(g.id, p.id) c on true
        where g.id = any($2) order by 1 limit 1) slowest on true
order by p.name

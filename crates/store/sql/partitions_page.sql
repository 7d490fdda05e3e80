-- Up to $4 partitions of queue $1 after the name $3, each with the backlog of the slowest of the groups $2.
select p.id, p.name, p.created_at,
    head.next - head.low as total,
    coalesce(slowest.pending, head.next - head.low - freshq.count_cancelled(p.id, head.low)) as pending,
    coalesce(slowest.leased, 0) as processing,
    (select count(*) from freshq.dead_letters letter where letter.partition = p.id) as dead_letters,
    (select s.at from freshq.segments s where s.partition = p.id and s.next > coalesce(slowest.first, head.low)
        order by s.next limit 1) as oldest,
    case when not head.empty then head.at end as newest
from (select * from freshq.partitions p where p.queue = $1 and p.name > $3 order by p.name limit $4) p
    cross join freshq.head(p.id) head
    left join lateral (
        select least(standing.position, open.first) as first,
            open.count + head.next - standing.position - freshq.count_not_for(g.id, p.id, standing.position) as pending,
            case when stored.lease <> 0 and stored.until > now() then stored.lease_end - stored.position
                else open.leased end as leased
        from freshq.groups g
            left join freshq.cursor(g.id, p.id) stored on true
            cross join freshq.open_messages(g.id, p.id) open,
            lateral (select freshq.position(head, stored.position, g.start_at) as position offset 0) standing
        where g.id = any($2) order by pending desc limit 1) slowest on true
order by p.name

-- The partitions after the name $3 where group $2 has a cursor or a backlog.
select p.name, h.next - s.position as lag, coalesce(c.consumed, 0) as consumed,
    case when c.lease <> 0 and c.until > now() then c.lease end as lease,
    (select e.at from freshq.segments e where e.partition = p.id and e.next > s.position
        order by e.next limit 1) as oldest
from freshq.partitions p cross join freshq.head(p.id) h left join freshq.cursor($2, p.id) c on true,
    lateral (select freshq.position(h, c.position, (select g.start_at from freshq.groups g where g.id = $2))
        as position offset 0) s
where p.queue = $1 and p.name > $3 and (c.version is not null or s.position < h.next)
order by p.name limit $4

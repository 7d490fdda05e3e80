-- For each group $2 on its queue $1, up to $4 partitions after the name $3 where it has a cursor or a backlog.
select wanted.group_id as "group", page.*
from unnest($1, $2) wanted(queue, group_id),
    lateral (select g.start_at from freshq.groups g where g.id = wanted.group_id) g,
    lateral (
        select p.name,
            open.count + head.next - standing.position - freshq.count_not_for(wanted.group_id, p.id, standing.position) as lag,
            greatest(stored.consumed - open.count, 0) as consumed,
            case when stored.lease <> 0 and stored.until > now() then stored.lease end as lease,
            (select s.at from freshq.segments s where s.partition = p.id and s.next > least(standing.position, open.first)
                order by s.next limit 1) as oldest
        from freshq.partitions p
            cross join freshq.head(p.id) head
            left join freshq.cursor(wanted.group_id, p.id) stored on true
            cross join freshq.open_messages(wanted.group_id, p.id) open,
            lateral (select freshq.position(head, stored.position, g.start_at) as position offset 0) standing
        where p.queue = wanted.queue and p.name > $3 and (stored.version is not null or standing.position < head.next)
        order by p.name limit $4) page

-- How many messages the group $1 would skip, and how many it would be given again, if it moved to the time $2. Where that
-- time lies inside an open range, the range's last messages are taken to be open.
select coalesce(sum(open.before + greatest(move.forward, 0)), 0) as skipped,
    coalesce(sum(greatest(-move.forward - open.after, 0)), 0) as repeated
from freshq.groups g
    join freshq.partitions p on p.queue = g.queue
    cross join freshq.head(p.id) head
    left join freshq.cursor(g.id, p.id) stored on true,
    lateral (select freshq.position(head, stored.position, g.start_at) as position offset 0) standing,
    lateral (select freshq.offset_at(head, $2) as place offset 0) target,
    -- How many of its own messages the cursor passes. It is negative for a move back.
    lateral (
        select target.place - standing.position + case
            when (select freshq.has_replays() or exists (select from freshq.cancelled))
            then freshq.count_not_for(g.id, p.id, target.place) - freshq.count_not_for(g.id, p.id, standing.position)
            else 0 end as forward
        offset 0) move,
    lateral (
        select coalesce(sum(r.open - part.after), 0) as before, coalesce(sum(part.after), 0) as after
        from freshq.open_ranges r, lateral (select least(r.open, greatest(r.next - target.place, 0)) as after) part
        where r.group_id = g.id and r.partition = p.id) open
where g.id = $1

-- Takes a due alert for $1 seconds. A group's later ones wait for it, so a recovery never overtakes. While one
-- names no group, all wait for the oldest.
update freshq.alerts set due_at = clock_timestamp() + make_interval(secs => $1)
where due_at <= clock_timestamp() and id = (
    select id from freshq.alerts
    where id in (
        select min(id) from freshq.alerts
        group by case when not exists (select from freshq.alerts where group_id is null) then group_id end)
    order by due_at, id limit 1)
returning id, body, extract(epoch from clock_timestamp() - created_at)::float8 as age

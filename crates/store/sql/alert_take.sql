-- Takes a due alert for $1 seconds. A group's later ones wait for it, so a recovery never overtakes.
with upgrade as (
    -- An alert of release 1 names no group. While there is one, all wait in one line.
    select exists (select from freshq.alerts where group_id is null) as is_under_way
), first_in_line as (
    select min(id) as id from freshq.alerts, upgrade group by case when upgrade.is_under_way then 0 else group_id end
)
update freshq.alerts set due_at = clock_timestamp() + make_interval(secs => $1)
where due_at <= clock_timestamp()
    and id = (select id from freshq.alerts join first_in_line using (id) order by due_at, id limit 1)
returning id, body, extract(epoch from clock_timestamp() - created_at)::float8 as age

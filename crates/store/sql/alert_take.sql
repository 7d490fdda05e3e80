-- Takes the oldest alert for $1 seconds. Later ones wait for it, so a recovery never overtakes.
update freshq.alerts set due_at = clock_timestamp() + make_interval(secs => $1)
where id = (select min(id) from freshq.alerts) and due_at <= clock_timestamp()
returning id, body, extract(epoch from clock_timestamp() - created_at)::float8 as age

-- The first mode given fixes where a group starts. A null mode only makes the group exist, so that
-- its backlog is measured; `new` then counts from that moment, and skips nothing that was promised.
with queue as (
    select id from freshq.queues where id = $1 for key share
), registered as (
    insert into freshq.groups as g (queue, name, mode, start_at)
    select id, $2, $3, coalesce($4, clock_timestamp()) from queue
    on conflict (queue, name) do update
    set mode = $3, start_at = coalesce($4, g.created_at), revision = g.revision + 1
    where g.mode is null and $3 is not null
    returning queue
)
insert into freshq.journal (queue) select queue from registered

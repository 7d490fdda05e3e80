-- Creates a queue on first use. $6 lists it; $7 also replaces the options of one that exists.
with queue as (
    insert into freshq.queues as q (tenant, name, namespace, task, options, listed) values ($1, $2, $3, $4, $5, $6)
    on conflict (tenant, name) do update set
        listed = q.listed or $6,
        namespace = case when $7 then $3 else q.namespace end,
        task = case when $7 then $4 else q.task end,
        options = case when $7 then $5 else q.options end
    returning id
)
insert into freshq.journal (queue) select id from queue returning queue

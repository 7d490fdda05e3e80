with changed as (
    update freshq.groups set mode = 'timestamp', start_at = $2, revision = revision + 1 where id = any($1)
    returning queue
)
insert into freshq.journal (queue) select queue from changed

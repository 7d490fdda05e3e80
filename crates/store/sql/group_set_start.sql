-- Makes the groups $1 start at the time $2, wherever they have no cursor. $3 is the epoch.
with changed as (
    update freshq.groups set mode = 'timestamp', start_at = $2, revision = revision + 1
    from freshq.check_epoch($3)
    where id = any($1)
    returning id, queue
)
insert into freshq.journal (queue, groups) select queue, array[id] from changed

-- Only the broker that changes the state queues the alert $3, and gets a row.
with changed as (
    update freshq.groups set promise_state = $2 where id = $1 and promise is not null and promise_state <> $2
    returning queue
), queued as (
    insert into freshq.alerts (body) select $3 from changed where $3 is not null
)
insert into freshq.journal (queue) select queue from changed returning queue

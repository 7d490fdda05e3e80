with changed as (
    update freshq.groups set promise = $2, promise_state = case when $2 is null then 'kept' else promise_state end
    where id = $1 returning queue
)
insert into freshq.journal (queue) select queue from changed

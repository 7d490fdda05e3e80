-- Starts a task on the queue $1, unless one is unfinished there. With it, the queue keeps its $5 newest.
with started as (
    insert into freshq.moves (source, destination, per_second, to_move) values ($1, $2, $3, $4)
    on conflict do nothing returning id
), forgotten as (
    delete from freshq.moves where exists (table started) and id in (
        select id from freshq.moves where source = $1 order by started_at desc offset $5 - 1)
)
select (table started)

-- The next staged messages from the id $1 on: at most 5000, and about 4 MiB.
--
-- It takes only rows that the snapshot $2 saw, since a transaction that has committed after it may
-- have earlier rows below $1. A transaction id from the future comes from a restored dump.
with page as (
    select * from freshq.staged
    where id >= $1
        and (pg_visible_in_snapshot(xid, $2::pg_snapshot) or xid >= pg_snapshot_xmax(pg_current_snapshot()))
    order by id limit 5000
), sized as (
    select *, octet_length(payload) + octet_length(transaction_id) as bytes from page
)
select id, tenant, queue, partition, transaction_id, payload, deliver_at, staged_at
from (select *, sum(bytes) over (order by id rows unbounded preceding) - bytes as bytes_before from sized) running
where bytes_before < 4 << 20
order by id

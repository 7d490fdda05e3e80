-- Only rows that the snapshot $2 saw: a transaction that has committed since may have earlier rows
-- below $1. An xid from the future comes from a restored dump.
select id, tenant, queue, partition, transaction_id, payload from (
    select *, sum(octet_length(payload)) over (order by id rows unbounded preceding) - octet_length(payload) as before
    from (
        select * from freshq.staged
        where id >= $1
            and (pg_visible_in_snapshot(xid, $2::pg_snapshot) or xid >= pg_snapshot_xmax(pg_current_snapshot()))
        order by id limit 5000) s
) s where before < 4 << 20 order by id

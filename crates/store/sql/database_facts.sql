-- What the doctor asks of the database: its settings, its connections, and what holds back vacuum.
select current_setting('server_version') as version, current_setting('fsync')::bool as fsync,
    current_setting('synchronous_commit') as "synchronousCommit",
    current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int
        as "maxConnections",
    (select count(*) from pg_stat_activity
        where datname is not null and usename is not null and application_name <> 'freshq') as "otherConnections",
    coalesce(oldest.seconds, 0) as "oldestSnapshotSeconds", oldest.pid as "oldestSnapshotPid",
    (select sum(pg_total_relation_size(oid)) from pg_class
        where relnamespace = 'freshq'::regnamespace and relkind = 'r') as "schemaBytes",
    pg_total_relation_size('freshq.segments') as "segmentBytes"
from (select) one left join (
    -- An ordinary role cannot see when another's transaction began, but the journal dates its xid.
    select a.pid, extract(epoch from now() - coalesce(a.xact_start, (
        select j.at from freshq.journal j where age(j.xid::xid) <= greatest(age(a.backend_xmin), age(a.backend_xid))
        order by j.xid limit 1))) as seconds
    from pg_stat_activity a
    where a.pid <> pg_backend_pid() and a.usename is not null
        and (a.backend_xid is not null or (a.backend_xmin is not null and a.datname = current_database()))
    order by 2 desc nulls last limit 1) oldest on true

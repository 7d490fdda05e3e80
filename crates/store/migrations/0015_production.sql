-- The server's present run. When one of its processes crashes, it recovers without restarting, and may have lost
-- asynchronous commits. Only its statistics, which it then resets, tell of that.
create function freshq.current_epoch() returns timestamptz language sql stable as $$
    select greatest(pg_postmaster_start_time(), (pg_stat_get_archiver()).stats_reset)
$$;

-- Release 1 reads and checks the epoch in `changes` and `write` alone, so those two stay as they are.
do $$
declare
    routine oid;
begin
    for routine in
        select p.oid from pg_proc p
        where p.pronamespace = 'freshq'::regnamespace and p.prosrc like '%pg_postmaster_start_time()%'
            and p.proname not in ('current_epoch', 'changes', 'write')
    loop
        execute replace(pg_get_functiondef(routine), 'pg_postmaster_start_time()', 'freshq.current_epoch()');
    end loop;
end $$;

-- Enqueues inside the caller's transaction, and returns the transaction id. It takes no lock.
-- The limits count bytes of UTF-8, whatever the database's encoding. Converting also refuses text that no broker could read.
create or replace function freshq.push(
    queue text, payload json, partition text default 'Default', transaction_id text default null,
    tenant uuid default '00000000-0000-0000-0000-000000000001', deliver_at timestamptz default null
) returns text language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    id_bytes int4;
    problem text;
begin
    partition := coalesce(partition, 'Default');
    transaction_id := coalesce(nullif(transaction_id, ''), gen_random_uuid()::text);
    id_bytes := octet_length(convert_to(transaction_id, 'UTF8'));
    deliver_at := case when deliver_at > clock_timestamp() then deliver_at end;
    problem := case
        when queue is null or queue ~ '[\x01-\x1f]' or length(convert_to(queue, 'UTF8'), 'UTF8') not between 1 and 255
            then 'queue must be 1 to 255 characters, none of them a control character'
        when partition ~ '[\x01-\x1f]' or length(convert_to(partition, 'UTF8'), 'UTF8') not between 1 and 255
            then 'partition must be 1 to 255 characters, none of them a control character'
        when transaction_id ~ '[\x01-\x1f]' or id_bytes > 65535
            then 'transaction_id must be at most 65535 bytes, none of them a control character'
        when payload is null then 'payload must not be SQL null; JSON''s null is ''null''::json'
        when octet_length(convert_to(payload::text, 'UTF8')) > 64 << 20 then 'payload is larger than the limit of 64 MiB'
        when freshq.is_nested_deeper(payload::text, 128) then 'payload is nested deeper than the limit of 128 levels'
        when tenant is null then 'tenant must not be null'
        when deliver_at > clock_timestamp() + interval '90 days' then 'deliver_at is more than 90 days ahead'
        when deliver_at is not null and id_bytes > 512
            then 'transaction_id of a delayed message must be at most 512 bytes' end;
    if problem is not null then
        raise 'freshq.push: %', problem using errcode = 'invalid_parameter_value';
    end if;
    if deliver_at is not null then
        perform freshq.check_release_1_has_gone('deliver_at');
    end if;
    insert into freshq.staged (tenant, queue, partition, transaction_id, payload, deliver_at)
    values (tenant, queue, partition, transaction_id, btrim(payload::text, e' \t\r\n'), deliver_at);
    return transaction_id;
end $$;

-- Release 1's freshq.push, to which views and functions may be bound.
create or replace function freshq.push_now(
    queue text, payload json, partition text default 'Default', transaction_id text default null,
    tenant uuid default '00000000-0000-0000-0000-000000000001'
) returns text language sql security definer set search_path = pg_catalog, pg_temp as $$
    select freshq.push(queue, payload, partition, transaction_id, tenant)
$$;

-- What follows locks tables. If running brokers are in the way, this try ends and another follows.
set local lock_timeout = '200ms';

-- Messages and commits pass through these. With its usual pauses, autovacuum frees less than a busy queue writes, and
-- they grow in spite of retention.
alter table freshq.segments set (autovacuum_vacuum_cost_delay = 0);
alter table freshq.spent_hashes set (autovacuum_vacuum_cost_delay = 0);
alter table freshq.staged set (autovacuum_vacuum_cost_delay = 0);
alter table freshq.journal set (autovacuum_vacuum_cost_delay = 0);
alter table freshq.tallies set (autovacuum_vacuum_cost_delay = 0);

-- Alerts keep their order within a group. Those of release 1 name none.
alter table freshq.alerts add group_id int4;
do $$
begin
    execute replace(pg_get_functiondef('freshq.announce_states'::regproc),
        'freshq.alerts (body) select alert from', 'freshq.alerts (group_id, body) select id, alert from');
end $$;

-- Under a publication of all tables, nothing can be deleted from a table that has neither a key nor this.
alter table freshq.past_release_1 replica identity full;
alter table freshq.tallies replica identity full;
alter table freshq.journal replica identity full;

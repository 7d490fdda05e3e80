-- Labels on queues, headers on delayed messages, and moves between queues.

-- Running brokers wait behind this lock, so it gives up soon, and the migration is tried again.
set local lock_timeout = '200ms';
lock table freshq.timers, freshq.queues in access exclusive mode;

alter table freshq.queues add labels jsonb not null default '{}';
alter table freshq.timers add headers bytea;
alter table freshq.timers alter headers set statistics 0;
alter type freshq.timer_changes add attribute header_sets bytea[];

-- Tasks that move the messages of one queue to others.
create table freshq.moves (
    id uuid primary key default gen_random_uuid(),
    started_at timestamptz not null default clock_timestamp(),
    -- The broker that runs it, and when that last said so.
    runner int8,
    heard_at timestamptz not null default 'epoch',
    to_move int8 not null,
    moved int8 not null default 0,
    source int4 not null references freshq.queues on delete cascade,
    per_second int4,
    -- running, cancelling, cancelled, completed or failed.
    status text not null default 'running',
    -- Null sends each message back to where it came from.
    destination text,
    failure text
);
create index on freshq.moves (source, started_at);
create unique index moves_unfinished on freshq.moves (source) where status in ('running', 'cancelling');

-- freshq.configure, and it replaces the labels too. All of it is one transaction, so nobody sees a new queue without them.
create function freshq.configure_with_labels(
    of_tenant uuid, queue_name text, new_namespace text, new_task text, new_options jsonb, new_ordered bool,
    known_revision int4, new_labels jsonb
) returns void language plpgsql as $$
begin
    perform from freshq.queues q where q.tenant = of_tenant and q.name = queue_name for no key update;
    -- It has been deleted since its revision was read.
    if not found and known_revision is not null then raise sqlstate 'FQ002'; end if;
    perform freshq.configure(
        of_tenant, queue_name, new_namespace, new_task, new_options, new_ordered, known_revision, may_take_long => true);
    with changed as (
        update freshq.queues q set labels = new_labels, revision = q.revision + 1
        where q.tenant = of_tenant and q.name = queue_name and q.labels <> new_labels returning q.id
    )
    insert into freshq.journal (queue) select id from changed;
end $$;

-- A message can now be finished out of turn by its receipt too, so this refusal must not name only dead letters.
do $$
begin
    execute replace(pg_get_functiondef('freshq.change_ordering'::regproc),
        'a dead letter lies among', 'a dead letter, or a message that was deleted out of turn, lies among');
end $$;

-- The next two are as they were, but for the headers.
create or replace function freshq.change_timers(changes freshq.timer_changes) returns json language plpgsql as $$
#variable_conflict use_column
declare
    earlier json;
    giving_way int8;
    added int8;
begin
    -- A timer that is being replaced is deleted and inserted. A cancel that came in between would miss both.
    perform pg_advisory_xact_lock(hashtext('freshq.timers'), bucket) from (
        select distinct hashtext(wanted.key) & 255 as bucket from unnest(changes.actions, changes.keys) wanted(action, key)
        where wanted.action in ('cancel', 'replace') order by bucket) buckets;

    with wanted as materialized (
        select * from unnest(changes.actions, changes.tenants, changes.queues, changes.keys, changes.partitions)
            with ordinality wanted(action, tenant, queue, key, partition, ordinal)
    ), removed as (
        delete from freshq.timers timer using wanted
        where timer.tenant = any(array[wanted.tenant]) and timer.queue = wanted.queue and timer.key = wanted.key
            and wanted.action in ('cancel', 'replace')
            and (wanted.partition is null or wanted.partition = timer.partition
                -- If delayed pushes to several partitions share the key, a move leaves the others alone.
                or (wanted.action = 'replace' and (timer.scope = '' or (
                    select true from freshq.timers other
                    where other.tenant = timer.tenant and other.queue = timer.queue and other.key = timer.key
                        and other.scope <> timer.scope
                    limit 1) is null)))
        returning wanted.ordinal, wanted.action, timer.transaction_id, timer.message_id
    ), waiting as (
        select wanted.ordinal, wanted.action, timer.transaction_id, timer.message_id
        from wanted, freshq.timer_for(wanted.tenant, wanted.queue, wanted.key, wanted.partition) timer
        where wanted.action in ('add', 'add_new')
    )
    select json_agg(one), count(*) filter (where one.action = 'add') into earlier, giving_way
    from (table removed union all table waiting) one;

    insert into freshq.timers
        (tenant, queue, key, scope, partition, lane, deliver_at, message_id, transaction_id, trace_id, producer, payload, headers)
    select tenant, queue, key, case when action = 'replace' then '' else partition end, partition, lane, deliver_at,
        message_id, transaction_id, trace_id, producer, payload, headers
    from unnest(
        changes.actions, changes.tenants, changes.queues, changes.keys, changes.partitions, changes.lanes,
        changes.deliver_ats, changes.message_ids, changes.transaction_ids, changes.trace_ids, changes.producers,
        changes.payloads, changes.header_sets
    ) wanted(
        action, tenant, queue, key, partition, lane, deliver_at, message_id, transaction_id, trace_id, producer, payload,
        headers)
    where wanted.action <> 'cancel'
        and (select timer.id from freshq.timer_for(wanted.tenant, wanted.queue, wanted.key, wanted.partition) timer) is null
    on conflict do nothing;
    get diagnostics added = row_count;
    if added + giving_way <> cardinality(array_remove(changes.actions, 'cancel')) then raise sqlstate 'FQ002'; end if;
    if added > 0 then
        perform freshq.check_release_1_has_gone('timers and delays');
    end if;
    return earlier;
end $$;

create or replace function freshq.due_timers(in_lane int8, first_at timestamptz, most int8, budget int8)
returns table (due_at timestamptz, bytes int8, timer freshq.timers) language plpgsql stable as $$
declare
    moment timestamptz := clock_timestamp();
    stored freshq.timers;
begin
    for stored in
        select * from freshq.timers t where t.lane = in_lane and t.deliver_at >= first_at order by t.deliver_at, t.id
    loop
        due_at := stored.deliver_at;
        bytes := 500 + octet_length(stored.payload) + octet_length(stored.transaction_id) + octet_length(stored.key)
            + octet_length(stored.queue) + octet_length(stored.partition)
            + coalesce(octet_length(stored.trace_id), 0) + coalesce(octet_length(stored.producer), 0)
            + coalesce(octet_length(stored.headers), 0);
        budget := budget - bytes;
        most := most - 1;
        if due_at > moment or budget < 0 or most < 0 then
            timer := null;
            return next;
            return;
        end if;
        timer := stored;
        return next;
    end loop;
end $$;

-- Plans are made once for each connection, perhaps on empty tables, and must stay index probes.
do $$
declare
    routine text;
begin
    foreach routine in array array['configure_with_labels', 'due_timers'] loop
        execute format('alter function freshq.%I set plan_cache_mode = force_generic_plan set jit = off
            set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
            set lock_timeout = ''50ms''', routine);
    end loop;
end $$;

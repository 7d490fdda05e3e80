-- Timers and schedules. A commit locks them before anything else.

create type freshq.timer_changes as (
    -- `cancel` and `replace` remove what waits under a name. `add` gives way to what waits there for its
    -- partition, and `add_new` fails instead. A cancel has only a name and perhaps a partition.
    actions text[], tenants uuid[], queues text[], keys text[], partitions text[],
    lanes int8[], deliver_ats timestamptz[], message_ids uuid[], transaction_ids text[],
    trace_ids bytea[], producers bytea[], payloads bytea[]
);

create type freshq.timer_keys as (lanes int8[], deliver_ats timestamptz[], ids int8[]);

create type freshq.ticks as (schedule_ids int8[], due_ats timestamptz[], next_ats timestamptz[]);

-- The timer that a delayed push would repeat: another like it, or the plain timer that has moved one.
create function freshq.timer_for(of_tenant uuid, queue_name text, transaction_id text, partition_name text)
returns setof freshq.timers language sql stable as $$
    select timer.* from (values (partition_name), ('')) wanted(scope), lateral (
        select * from freshq.timers t
        where t.tenant = of_tenant and t.queue = queue_name and t.key = timer_for.transaction_id and t.scope = wanted.scope
        limit 1) timer
    where timer.partition = partition_name and timer.transaction_id = timer_for.transaction_id
    limit 1
$$;

-- Returns an object for each timer that a change found waiting. It raises FQ002 if another writer got in between.
create function freshq.change_timers(changes freshq.timer_changes) returns json language plpgsql as $$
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
        (tenant, queue, key, scope, partition, lane, deliver_at, message_id, transaction_id, trace_id, producer, payload)
    select tenant, queue, key, case when action = 'replace' then '' else partition end, partition, lane, deliver_at,
        message_id, transaction_id, trace_id, producer, payload
    from unnest(
        changes.actions, changes.tenants, changes.queues, changes.keys, changes.partitions, changes.lanes,
        changes.deliver_ats, changes.message_ids, changes.transaction_ids, changes.trace_ids, changes.producers,
        changes.payloads
    ) wanted(action, tenant, queue, key, partition, lane, deliver_at, message_id, transaction_id, trace_id, producer, payload)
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

-- Removes timers that are due. It raises FQ002 at once if another broker is firing one, or has.
create function freshq.remove_fired(fired freshq.timer_keys) returns void language plpgsql as $$
declare
    moment timestamptz := clock_timestamp();
    removed int8;
begin
    delete from freshq.timers timer where timer.ctid = any(array(
        select locked.ctid from unnest(fired.lanes, fired.deliver_ats, fired.ids) wanted(lane, deliver_at, id), lateral (
            select t.ctid from freshq.timers t
            where t.lane = wanted.lane and t.deliver_at = wanted.deliver_at and t.id = wanted.id
            for update skip locked) locked
        where wanted.deliver_at <= moment));
    get diagnostics removed = row_count;
    if removed < cardinality(fired.ids) then raise sqlstate 'FQ002'; end if;
end $$;

-- Moves schedules on that are due. It raises FQ002 at once if another broker is at one, or has been.
create function freshq.tick(ticks freshq.ticks) returns void language plpgsql as $$
declare
    moment timestamptz := clock_timestamp();
    moved int8;
begin
    update freshq.schedules schedule set next_at = wanted.next_at, last_at = moment
    from unnest(ticks.schedule_ids, ticks.due_ats, ticks.next_ats) wanted(id, due_at, next_at)
    where wanted.due_at <= moment and schedule.id = any(array(
        select s.id from freshq.schedules s where s.id = wanted.id and s.next_at = wanted.due_at for update skip locked));
    get diagnostics moved = row_count;
    if moved < cardinality(ticks.schedule_ids) then raise sqlstate 'FQ002'; end if;
end $$;

-- When the first timer of each lane is due. It reads one timer of each. Lane 0 stands for the schedules.
create function freshq.lanes() returns table (lane int8, due_at timestamptz) language plpgsql stable as $$
begin
    return query
    with recursive firsts as (
        (select t.lane, t.deliver_at from freshq.timers t order by t.lane, t.deliver_at limit 1)
        union all
        select following.* from firsts, lateral (
            select t.lane, t.deliver_at from freshq.timers t where t.lane > firsts.lane
            order by t.lane, t.deliver_at limit 1) following
    )
    table firsts
    union all
    (select 0, s.next_at from freshq.schedules s order by s.next_at limit 1);
end $$;

-- A lane's due timers from a time on, as far as `most` and `budget` allow. The one that comes next
-- follows without its contents. `bytes` is what one takes of the broker's memory.
create function freshq.due_timers(in_lane int8, first_at timestamptz, most int8, budget int8)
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
            + coalesce(octet_length(stored.trace_id), 0) + coalesce(octet_length(stored.producer), 0);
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

-- The same for schedules.
create function freshq.due_schedules(most int8, budget int8)
returns table (due_at timestamptz, bytes int8, schedule freshq.schedules) language plpgsql stable as $$
declare
    moment timestamptz := clock_timestamp();
    stored freshq.schedules;
begin
    for stored in select * from freshq.schedules s order by s.next_at, s.id loop
        due_at := stored.next_at;
        bytes := 5000 + octet_length(stored.payload);
        budget := budget - bytes;
        most := most - 1;
        if due_at > moment or budget < 0 or most < 0 then
            schedule := null;
            return next;
            return;
        end if;
        schedule := stored;
        return next;
    end loop;
end $$;

-- Creates or replaces a schedule. If its times stay the same, so does its next tick.
create function freshq.put_schedule(
    of_tenant uuid, schedule_name text, new_cron text, new_timezone text, new_queue text, new_partition text,
    new_payload text, new_producer text, first_at timestamptz
) returns void language plpgsql as $$
begin
    perform freshq.check_release_1_has_gone('schedules');
    with stored as (
        insert into freshq.schedules as s (tenant, name, cron, timezone, queue, partition, payload, producer, next_at)
        values (of_tenant, schedule_name, new_cron, new_timezone, new_queue, new_partition, new_payload, new_producer, first_at)
        on conflict (tenant, name) do update
        set id = excluded.id, cron = new_cron, timezone = new_timezone, queue = new_queue, partition = new_partition,
            payload = new_payload, producer = new_producer,
            next_at = case when (s.cron, s.timezone) = (new_cron, new_timezone) then s.next_at else first_at end
        returning s.next_at
    )
    insert into freshq.journal (lanes, due_times) select array[0], array[next_at] from stored;
end $$;

-- Deletes up to `most` of a queue's staged messages, and as many of its timers that were set before a time.
create function freshq.purge_timers(of_tenant uuid, queue_name text, set_before timestamptz, most int8)
returns int8 language plpgsql as $$
declare
    timers int8;
    staged int8;
begin
    delete from freshq.timers timer where timer.ctid = any(array(
        select t.ctid from freshq.timers t where t.tenant = of_tenant and t.queue = queue_name and t.set_at < set_before
        limit most));
    get diagnostics timers = row_count;
    delete from freshq.staged message where message.id = any(array(
        select s.id from freshq.staged s where s.tenant = of_tenant and s.queue = queue_name order by s.id limit most));
    get diagnostics staged = row_count;
    return timers + staged;
end $$;

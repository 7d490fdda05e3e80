-- The functions of the engine. No table changes, and the earlier functions stay, since brokers of
-- release 1 go on calling them while they are replaced one at a time.
--
-- Each function takes arrays and is called as one statement, so many requests share a commit and no
-- lock outlives a round trip. Callers sort their arrays by key. Locks are taken in this order: staged
-- messages, queues, heads, groups, cursors, dead letters. A replay by release 1 locks dead letters
-- first. If the two meet, the function here gives way when its wait for the lock runs out.
--
-- A head's or a cursor's `generation` is its version / 32, and is part of its key. So a lookup meets at
-- most 32 dead rows, however long an old snapshot keeps them.
--
-- A join to an array says `key = any(array[wanted.key])`, not `key = wanted.key`. That leaves the
-- planner one plan, an index probe for each element, even if it believes that the table is empty.
--
-- A journal row that has a queue and groups, but no cursors, says that only those groups changed.

-- After a restart or a failover, offsets and versions may be used again, so what a broker remembers is void.
create function freshq.check_epoch(epoch timestamptz) returns void language plpgsql stable as $$
begin
    if epoch <> pg_postmaster_start_time() then
        raise 'the database server has restarted or changed' using errcode = 'FQ001';
    end if;
end $$;

-- Finds or creates partitions. A queue that is gone, or is being deleted, gets no new one.
-- `window_start` is the first offset whose id may still be in the deduplication window.
create function freshq.open_heads(epoch timestamptz, queue_ids int4[], names text[], windows_from timestamptz[])
returns table (ordinal int8, partition int8, version int8, next int8, window_start int8) language plpgsql as $$
#variable_conflict use_column
declare
    -- An element for each wanted partition, which is null unless this call created it.
    created_ids int8[];
begin
    perform freshq.check_epoch(epoch);
    with missing as materialized (
        select wanted.queue, wanted.name from unnest(queue_ids, names) wanted(queue, name)
        where (select p.id from freshq.partitions p where p.queue = wanted.queue and p.name = wanted.name) is null
    ), live_queues as materialized (
        select q.id from freshq.queues q where q.id = any(array(select distinct queue from missing))
        order by q.id for key share skip locked
    ), created as (
        insert into freshq.partitions (queue, name, created_at)
        select queue, name, now() from missing where queue = any(array(select id from live_queues))
        order by queue, name collate "C"
        on conflict (queue, name) do nothing returning id, queue, name
    ), created_heads as (
        insert into freshq.heads (partition, queue, since) select id, queue, now() from created
    ), tallied as (
        insert into freshq.tallies (queue, partitions) select queue, count(*) from created group by queue
    )
    select array_agg(created.id order by wanted.ordinal) into created_ids
    from unnest(queue_ids, names) with ordinality wanted(queue, name, ordinal)
        -- A left join gives the same rows, but would run as a nested loop, in quadratic time. A full join
        -- cannot, so it is hashed or merged although this function's settings discourage that.
        full join created using (queue, name);

    -- A new partition is empty, so its head need not be read.
    return query
    select wanted.ordinal, wanted.created_id, 0::int8 as version, 0::int8 as next, 0::int8 as window_start
    from unnest(created_ids) with ordinality wanted(created_id, ordinal)
    where wanted.created_id is not null;

    -- This is a statement of its own, so that it sees what another broker has created meanwhile.
    return query
    select wanted.ordinal, head.partition, head.version, head.next, case
        when head.at < wanted.window_from then head.next
        when head.since < wanted.window_from then freshq.offset_at(head, wanted.window_from)
        -- All that is retained is in the window, and the ids of deleted messages may be too.
        else coalesce((
            select spent.next - length(spent.hashes) / 16 from freshq.spent_hashes spent
            where spent.partition = head.partition order by spent.next limit 1), head.low) end
    from unnest(queue_ids, names, windows_from, created_ids)
            with ordinality wanted(queue, name, window_from, created_id, ordinal),
        lateral (select p.id from freshq.partitions p where p.queue = wanted.queue and p.name = wanted.name limit 1) p,
        freshq.head(p.id) head
    where wanted.created_id is null;
end $$;

-- Appends one segment to each partition, and replaces cursors. Each applies, or does not, by itself.
--
-- An append does not apply if its partition is gone or one of its ids may be a duplicate. A null in
-- `checked_up_tos` skips that check. A cursor must still have the version given, where 0 means that
-- it does not exist yet. If its element of `holds_are_live` is not null, that must say whether the
-- stored `until` lies ahead.
create function freshq.write_parts(
    epoch timestamptz, writer int8,
    partition_ids int8[], head_versions int8[], checked_up_tos int8[], sizes int4[], hash_sets bytea[], frame_sets bytea[],
    group_ids int4[], cursor_partition_ids int8[], cursor_versions int8[], holds_are_live bool[],
    positions int8[], leases int8[], lease_ends int8[], untils timestamptz[], consumed_counts int8[], troubles jsonb[]
) returns freshq.written language plpgsql as $$
#variable_conflict use_column
declare
    moment timestamptz := clock_timestamp();
    live_groups int4[];
    written freshq.written;
begin
    if epoch <> pg_postmaster_start_time() then
        perform freshq.check_epoch(epoch);
    end if;

    if cardinality(partition_ids) > 0 then
        with appended as (
            update freshq.heads head
            set next = head.next + length(append.hashes) / 16,
                version = head.version + 1,
                generation = (head.version + 1) / 32,
                at = greatest(head.at, moment),
                since = case when head.empty then greatest(head.at, moment) else head.since end,
                empty = false
            from unnest(partition_ids, head_versions, checked_up_tos, sizes, hash_sets, frame_sets)
                with ordinality append(partition, version, checked_up_to, size, hashes, frames, ordinal)
            where head.partition = any(array[append.partition])
                -- Others may have appended since the caller saw the head, which does not stop this append.
                and head.generation >= append.version / 32
                and (append.checked_up_to is null or append.checked_up_to = head.next
                    or freshq.all_new(append.partition, append.checked_up_to, head.next, append.hashes))
            returning append.ordinal, head.partition, head.queue, head.next, head.version, head.at,
                append.size, append.hashes, append.frames
        ), stored as (
            insert into freshq.segments (partition, next, at, count, size, hashes, frames)
            select partition, next, at, length(hashes) / 16, size, hashes, frames from appended
        ), tallied as (
            insert into freshq.tallies (queue, messages, segments, bytes)
            select queue, sum(length(hashes) / 16), count(*), sum(length(hashes) + length(frames))
            from appended group by queue
        )
        select array_agg(ordinal), array_agg(next), array_agg(version), array_agg(at), null into written from appended;
    end if;

    if 0 = any(cursor_versions) then
        -- The key cannot stop a second cursor in another generation, so creation takes turns by group.
        live_groups := array(
            select g.id from freshq.groups g
            where g.id = any(array(
                select distinct id from unnest(group_ids, cursor_versions) wanted(id, version) where version = 0))
            order by g.id for no key update);
        with missing as materialized (
            select * from unnest(
                group_ids, cursor_partition_ids, cursor_versions, positions, leases, lease_ends, untils,
                consumed_counts, troubles
            ) with ordinality wanted(group_id, partition, version, position, lease, lease_end, until, consumed, trouble, ordinal)
            where wanted.version = 0 and wanted.group_id = any(live_groups)
                and (select stored.version from freshq.cursor(wanted.group_id, wanted.partition) stored) is null
        ), created as (
            insert into freshq.cursors
                (group_id, partition, generation, version, position, lease, lease_end, until, consumed, trouble)
            select group_id, partition, 0, 1, position, lease, lease_end, until, consumed, trouble from missing
        )
        select array_agg(ordinal) into written.moved from missing;
    end if;

    if 0 < any(cursor_versions) then
        with replaced as (
            update freshq.cursors stored
            set version = stored.version + 1, generation = (stored.version + 1) / 32,
                position = wanted.position, lease = wanted.lease, lease_end = wanted.lease_end, until = wanted.until,
                consumed = wanted.consumed, trouble = wanted.trouble
            from unnest(
                group_ids, cursor_partition_ids, cursor_versions, holds_are_live, positions, leases, lease_ends, untils,
                consumed_counts, troubles
            ) with ordinality
                wanted(group_id, partition, version, hold_is_live, position, lease, lease_end, until, consumed, trouble, ordinal)
            where stored.group_id = any(array[wanted.group_id]) and stored.partition = wanted.partition
                and stored.generation = wanted.version / 32 and stored.version = wanted.version and wanted.version > 0
                and (wanted.hold_is_live is null or wanted.hold_is_live = (stored.until > moment))
            returning wanted.ordinal
        )
        select written.moved || array(select ordinal from replaced) into written.moved;
    end if;

    insert into freshq.journal (writer, partitions, groups, cursors)
    values (write_parts.writer, partition_ids, group_ids, cursor_partition_ids);
    return written;
end $$;

-- The same, and it adds dead letters and removes those that were replayed and the messages that were
-- staged. If any part does not apply, nothing does, and it returns no row.
create function freshq.write_whole(
    epoch timestamptz, writer int8,
    partition_ids int8[], head_versions int8[], checked_up_tos int8[], sizes int4[], hash_sets bytea[], frame_sets bytea[],
    group_ids int4[], cursor_partition_ids int8[], cursor_versions int8[], holds_are_live bool[],
    positions int8[], leases int8[], lease_ends int8[], untils timestamptz[], consumed_counts int8[], troubles jsonb[],
    dead_group_ids int4[], dead_partition_ids int8[], dead_offsets int8[], dead_creation_times timestamptz[],
    dead_retries int4[], dead_hashes bytea[], dead_frames bytea[], dead_errors bytea[],
    replayed_ids int8[], unstaged_ids int8[]
) returns setof freshq.written language plpgsql as $$
declare
    written freshq.written;
    removed int8;
begin
    -- Each table is touched only if it must be, so a lock on it holds up nothing else.
    if cardinality(unstaged_ids) > 0 then
        delete from freshq.staged message where message.id = any(unstaged_ids);
        get diagnostics removed = row_count;
        if removed < cardinality(unstaged_ids) then raise sqlstate 'FQ002'; end if;
    end if;

    written := freshq.write_parts(
        epoch, writer, partition_ids, head_versions, checked_up_tos, sizes, hash_sets, frame_sets,
        group_ids, cursor_partition_ids, cursor_versions, holds_are_live,
        positions, leases, lease_ends, untils, consumed_counts, troubles);
    if coalesce(cardinality(written.appended || written.moved), 0) < cardinality(partition_ids) + cardinality(group_ids) then
        raise sqlstate 'FQ002';
    end if;

    if cardinality(dead_group_ids) > 0 then
        insert into freshq.dead_letters (queue, group_name, partition, "offset", created_at, retries, hash, frames, error)
        select g.queue, g.name, dead.partition, dead.place, dead.created_at, dead.retries, dead.hash, dead.frames, dead.error
        from unnest(
            dead_group_ids, dead_partition_ids, dead_offsets, dead_creation_times, dead_retries, dead_hashes,
            dead_frames, dead_errors
        ) dead(group_id, partition, place, created_at, retries, hash, frames, error),
            lateral (select g.queue, g.name from freshq.groups g where g.id = dead.group_id limit 1) g;
    end if;
    if cardinality(replayed_ids) > 0 then
        delete from freshq.dead_letters letter where letter.id = any(replayed_ids);
        get diagnostics removed = row_count;
        if removed < cardinality(replayed_ids) then raise sqlstate 'FQ002'; end if;
    end if;
    return next written;
exception when sqlstate 'FQ002' then
    return;
end $$;

-- The heads and cursors that another transaction has locked. A cursor that does not exist yet counts
-- as locked if its group is. Heads have no group in the result.
create function freshq.find_locked(partition_ids int8[], group_ids int4[], cursor_partition_ids int8[])
returns table (group_id int4, partition int8) language plpgsql as $$
#variable_conflict use_column
begin
    -- It takes locks to try them, and that alone need not wait for the disk.
    perform set_config('synchronous_commit', 'off', true);
    return query
    select null::int4, wanted.partition
    from unnest(partition_ids) wanted(partition), freshq.head(wanted.partition) seen
    where (
        select true from freshq.heads head where head.partition = wanted.partition and head.generation >= seen.generation
        limit 1 for no key update skip locked) is null;
    return query
    select wanted.group_id, wanted.partition
    from unnest(group_ids, cursor_partition_ids) wanted(group_id, partition)
        left join freshq.cursor(wanted.group_id, wanted.partition) seen on true
    where case
        when seen.version is not null then (
            select true from freshq.cursors stored
            where stored.group_id = wanted.group_id and stored.partition = wanted.partition
                and stored.generation >= seen.generation
            limit 1 for no key update skip locked) is null
        when (select true from freshq.groups g where g.id = wanted.group_id) then (
            select true from freshq.groups g where g.id = wanted.group_id for no key update skip locked) is null
        end;
end $$;

-- Where every group stands on these partitions. Brokers ask this of each partition that another has
-- appended to, so it reads each head only once, however many groups there are. Its rows must
-- agree with those of freshq.tracks.
create function freshq.positions_on(partition_ids int8[]) returns setof freshq.track language plpgsql stable as $$
begin
    return query
    select g.id, head.partition, p.name collate "default", head.next,
        case when place.position < head.next then (
            select s.at from freshq.segments s where s.partition = head.partition and s.next > place.position
            order by s.next limit 1) end,
        coalesce(stored.version, 0), place.position, coalesce(stored.lease, 0), coalesce(stored.lease_end, 0),
        coalesce(stored.until, 'epoch'), coalesce(stored.consumed, 0), stored.trouble
    from unnest(partition_ids) wanted(partition)
        cross join freshq.head(wanted.partition) head
        cross join lateral (select p.name from freshq.partitions p where p.id = head.partition limit 1) p
        cross join lateral (select g.id, g.start_at from freshq.groups g where g.queue = head.queue offset 0) g
        left join freshq.cursor(g.id, head.partition) stored on true
        cross join lateral (select freshq.position(head, stored.position, g.start_at) as position offset 0) place;
end $$;

-- The ids of each span of offsets, as a row for each segment, whether that is kept or deleted.
create function freshq.read_ids(epoch timestamptz, partition_ids int8[], froms int8[], tos int8[])
returns table (ordinal int8, first_offset int8, created_at timestamptz, hashes bytea) language plpgsql stable as $$
begin
    perform freshq.check_epoch(epoch);
    return query
    select span.ordinal, part.low, stored.at,
        substring(stored.hashes from 16 * (part.low - whole.low)::int4 + 1 for 16 * (part.high - part.low)::int4)
    from unnest(partition_ids, froms, tos) with ordinality span(partition, low, high, ordinal),
        -- The segments of a deleted queue stay for a while, and must not count.
        freshq.head(span.partition) still_exists,
        lateral (
            select s.next, s.at, s.hashes from freshq.segments s
            where s.partition = span.partition and s.next > span.low and s.next <= coalesce((
                select last.next from freshq.segments last
                where last.partition = span.partition and last.next >= span.high order by last.next limit 1), span.high)
            union all
            select s.next, s.at, s.hashes from freshq.spent_hashes s
            where s.partition = span.partition and s.next > span.low and s.next <= coalesce((
                select last.next from freshq.spent_hashes last
                where last.partition = span.partition and last.next >= span.high order by last.next limit 1), span.high)
            offset 0) stored,
        lateral (select stored.next - length(stored.hashes) / 16 as low) whole,
        lateral (select greatest(whole.low, span.low) as low, least(stored.next, span.high) as high) part
    where part.low < part.high;
end $$;

-- The segments that hold each span of offsets. The spans of one request share its budget, which is in
-- bytes of the broker's memory. The first segment that does not fit comes without its contents, and
-- none comes after it. A segment larger than `largest_bytes` is read in parts, and counts as that much.
create function freshq.read_segments_within(
    partition_ids int8[], froms int8[], tos int8[], requests int4[], budgets int8[],
    bytes_per_segment int8, bytes_per_message int8, largest_bytes int8
) returns table (ordinal int8, next int8, created_at timestamptz, bytes int8, hashes bytea, frames bytea)
language plpgsql stable as $$
begin
    return query
    select found.ordinal, found.next, found.at, found.bytes,
        case when found.running_bytes <= found.budget then found.hashes end,
        case when found.running_bytes <= found.budget then found.frames end
    from (
        select span.ordinal, span.budget, s.*,
            sum(s.bytes) over (partition by span.request order by span.ordinal, s.next rows unbounded preceding)
                as running_bytes
        from unnest(partition_ids, froms, tos, requests, budgets)
                with ordinality span(partition, low, high, request, budget, ordinal),
            lateral (
                -- Release 1 could write a segment so large that its size wrapped round.
                select s.next, s.at, s.hashes, s.frames, bytes_per_segment + case
                    when s.size between 0 and largest_bytes then s.size + s.count * bytes_per_message
                    else largest_bytes end as bytes
                from freshq.segments s
                where s.partition = span.partition and s.next > span.low and s.next - s.count < span.high
                    and s.next <= coalesce((
                        select last.next from freshq.segments last
                        where last.partition = span.partition and last.next >= span.high
                        order by last.next limit 1), span.high)
                offset 0) s
    ) found
    where found.running_bytes - found.bytes <= found.budget
    order by found.ordinal, found.next;
end $$;

-- Creates the queues that are missing, and lists those that ask for it. A queue that exists spends no id.
create function freshq.ensure_queues(
    tenants uuid[], names text[], namespaces text[], tasks text[], option_sets jsonb[], are_listed bool[]
) returns void language plpgsql as $$
begin
    with created as (
        insert into freshq.queues (tenant, name, namespace, task, options, listed)
        select * from unnest(tenants, names, namespaces, tasks, option_sets, are_listed) wanted(tenant, name)
        where (select q.id from freshq.queues q where q.tenant = wanted.tenant and q.name = wanted.name) is null
        on conflict (tenant, name) do nothing returning id
    )
    insert into freshq.journal (queue) select id from created;

    with listed as (
        update freshq.queues q set listed = true from unnest(tenants, names, are_listed) wanted(tenant, name, is_listed)
        where q.tenant = any(array[wanted.tenant]) and q.name = wanted.name and wanted.is_listed and not q.listed
        returning q.id
    )
    insert into freshq.journal (queue) select id from listed;
end $$;

-- Creates a queue or replaces its configuration. If that is the same already, nothing is written.
create function freshq.configure_queue(of_tenant uuid, queue_name text, new_namespace text, new_task text, new_options jsonb)
returns void language plpgsql as $$
begin
    perform freshq.ensure_queues(
        array[of_tenant], array[queue_name], array[new_namespace], array[new_task], array[new_options], array[true]);
    with changed as (
        update freshq.queues q set namespace = new_namespace, task = new_task, options = new_options
        where q.tenant = of_tenant and q.name = queue_name
            and (q.namespace, q.task, q.options) <> (new_namespace, new_task, new_options)
        returning q.id
    )
    insert into freshq.journal (queue) select id from changed;
end $$;

-- Creates a group on each queue. The first mode that is given fixes where a group starts. A null mode
-- only makes it exist, so that its backlog is measured. A null start is the moment of its creation.
create function freshq.ensure_groups(queue_ids int4[], group_name text, start_mode text, start_time timestamptz)
returns void language plpgsql as $$
declare
    live_queues int4[] := array(select q.id from freshq.queues q where q.id = any(queue_ids) order by q.id for key share);
begin
    with created as (
        insert into freshq.groups (queue, name, mode, start_at)
        select wanted.queue, group_name, start_mode, coalesce(start_time, clock_timestamp())
        from unnest(live_queues) wanted(queue)
        where (select g.id from freshq.groups g where g.queue = wanted.queue and g.name = group_name) is null
        on conflict (queue, name) do nothing returning id, queue
    )
    insert into freshq.journal (queue, groups) select queue, array[id] from created;

    with started as (
        update freshq.groups g
        set mode = start_mode, start_at = coalesce(start_time, g.created_at), revision = g.revision + 1
        where g.queue = any(live_queues) and g.name = group_name and g.mode is null and start_mode is not null
        returning g.id, g.queue
    )
    insert into freshq.journal (queue, groups) select queue, array[id] from started;
end $$;

create function freshq.set_promise(group_id int4, new_promise jsonb) returns void language plpgsql as $$
begin
    with changed as (
        update freshq.groups g
        set promise = new_promise, promise_state = case when new_promise is null then 'kept' else g.promise_state end
        where g.id = group_id returning g.id, g.queue
    )
    insert into freshq.journal (queue, groups) select queue, array[id] from changed;
end $$;

-- Records the states of promises, queues the alerts that are not null, and returns the groups whose
-- state it changed. So of several brokers, one alone announces a change. A group that is locked is
-- left for the next call.
create function freshq.announce_states(group_ids int4[], states text[], alerts text[])
returns setof int4 language plpgsql as $$
declare
    unlocked int4[] := array(
        select g.id from freshq.groups g where g.id = any(group_ids) order by g.id for no key update skip locked);
begin
    return query
    with changed as (
        update freshq.groups g set promise_state = wanted.state
        from unnest(group_ids, states, alerts) wanted(id, state, alert)
        where g.id = any(array[wanted.id]) and wanted.id = any(unlocked)
            and g.promise is not null and g.promise_state <> wanted.state
        returning g.id, g.queue, wanted.alert
    ), queued as (
        insert into freshq.alerts (body) select alert from changed where alert is not null
    ), noted as (
        insert into freshq.journal (queue, groups) select queue, array[id] from changed
    )
    select id from changed;
end $$;

-- Whether arrays and objects lie inside one another more than `levels` deep. The text must be valid JSON.
create function freshq.is_nested_deeper(json_text text, levels int4) returns bool language plpgsql immutable as $$
declare
    brackets text;
begin
    if octet_length(json_text) - octet_length(replace(replace(json_text, '[', ''), '{', '')) <= levels then
        return false;
    end if;
    -- Escapes go first, so that each remaining quote begins or ends a string.
    brackets := replace(replace(json_text, e'\\\\', ''), e'\\"', '');
    brackets := regexp_replace(brackets, '"[^"]*"|[^][{}"]+', '', 'g');
    brackets := translate(brackets, '{}', '[]');
    -- Each round takes away the innermost level.
    for level in 1..levels loop
        exit when brackets = '';
        brackets := replace(brackets, '[]', '');
    end loop;
    return brackets <> '';
end $$;

-- Enqueues inside the caller's transaction, and returns the transaction id. It takes no lock.
create or replace function freshq.push(
    queue text, payload json, partition text default 'Default', transaction_id text default null,
    tenant uuid default '00000000-0000-0000-0000-000000000001'
) returns text language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    problem text;
begin
    partition := coalesce(partition, 'Default');
    transaction_id := coalesce(nullif(transaction_id, ''), gen_random_uuid()::text);
    problem := case
        when queue is null or queue !~ '^[^\x01-\x1f]{1,255}$'
            then 'queue must be 1 to 255 characters, none of them a control character'
        when partition !~ '^[^\x01-\x1f]{1,255}$'
            then 'partition must be 1 to 255 characters, none of them a control character'
        when transaction_id ~ '[\x01-\x1f]' or octet_length(transaction_id) > 65535
            then 'transaction_id must be at most 65535 bytes, none of them a control character'
        when payload is null then 'payload must not be SQL null; JSON''s null is ''null''::json'
        when octet_length(payload::text) > 64 << 20 then 'payload is larger than the limit of 64 MiB'
        when freshq.is_nested_deeper(payload::text, 128) then 'payload is nested deeper than the limit of 128 levels'
        when tenant is null then 'tenant must not be null' end;
    if problem is not null then
        raise 'freshq.push: %', problem using errcode = 'invalid_parameter_value';
    end if;
    insert into freshq.staged (tenant, queue, partition, transaction_id, payload)
    values (tenant, queue, partition, transaction_id, btrim(payload::text, e' \t\r\n'));
    return transaction_id;
end $$;

-- Plans are made once for each connection, perhaps on empty tables, and must stay index probes. And a
-- statement that many requests share gives up on a lock after about as long as a slow commit takes.
do $$
declare
    routine record;
begin
    for routine in
        select p.oid::regprocedure as signature, p.proname as name from pg_proc p
        where p.pronamespace = 'freshq'::regnamespace and p.proname in (
            'open_heads', 'write_parts', 'write_whole', 'find_locked', 'positions_on', 'read_ids',
            'read_segments_within', 'ensure_queues', 'configure_queue', 'ensure_groups', 'set_promise',
            'announce_states')
    loop
        execute format('alter function %s set plan_cache_mode = force_generic_plan set jit = off
            set enable_seqscan = off set enable_bitmapscan = off set lock_timeout = ''50ms''', routine.signature);
        -- Each setting costs time on each call, and the joins of write_parts can only be nested loops.
        if routine.name <> 'write_parts' then
            execute format('alter function %s set enable_hashjoin = off set enable_mergejoin = off', routine.signature);
        end if;
    end loop;
end $$;

-- Retention takes the queues one after another, so it must not wait long for any.
alter function freshq.expire set lock_timeout = '250ms';

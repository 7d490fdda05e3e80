-- Commits that have parts of unordered queues or timers. One that has none goes straight to
-- freshq.write_parts or freshq.write_whole, and pays nothing for them.

-- The arguments of those two functions.
create type freshq.appends as (
    partition_ids int8[], head_versions int8[], checked_up_tos int8[], sizes int4[], hash_sets bytea[], frame_sets bytea[]
);

create type freshq.cursor_updates as (
    group_ids int4[], partition_ids int8[], versions int8[], holds_are_live bool[], positions int8[], leases int8[],
    lease_ends int8[], untils timestamptz[], consumed_counts int8[], troubles jsonb[]
);

create type freshq.new_dead_letters as (
    group_ids int4[], partition_ids int8[], offsets int8[], creation_times timestamptz[], retries int4[],
    hashes bytea[], frames bytea[], errors bytea[]
);

-- Each append, update and take applies, or does not, by itself.
create function freshq.write_job_parts(
    epoch timestamptz, writer int8, appends freshq.appends, cursors freshq.cursor_updates,
    ranges freshq.range_updates, takes freshq.takes,
    out written freshq.written, out updated_ranges int8[], out taken json
) language plpgsql as $$
begin
    if cardinality(appends.partition_ids) + cardinality(cursors.group_ids) > 0 then
        written := freshq.write_parts(
            epoch, writer, appends.partition_ids, appends.head_versions, appends.checked_up_tos, appends.sizes,
            appends.hash_sets, appends.frame_sets, cursors.group_ids, cursors.partition_ids, cursors.versions,
            cursors.holds_are_live, cursors.positions, cursors.leases, cursors.lease_ends, cursors.untils,
            cursors.consumed_counts, cursors.troubles);
    elsif epoch <> pg_postmaster_start_time() then
        perform freshq.check_epoch(epoch);
    end if;
    if cardinality(takes.group_ids) > 0 then
        taken := freshq.take(takes);
    end if;
    if cardinality(ranges.ids) > 0 then
        updated_ranges := freshq.update_ranges(ranges);
    end if;

    insert into freshq.journal (writer, groups, cursors, range_groups, range_partitions, range_ids)
    values (
        write_job_parts.writer, takes.group_ids, takes.partition_ids, ranges.group_ids || takes.range_group_ids,
        ranges.partition_ids || takes.range_partition_ids, ranges.ids || takes.range_ids);
end $$;

-- If any part does not apply, nothing does, and it returns no row. `lanes` and `due_times` are for the journal.
create function freshq.write_job_whole(
    epoch timestamptz, writer int8, appends freshq.appends, cursors freshq.cursor_updates,
    dead freshq.new_dead_letters, replayed_ids int8[], unstaged_ids int8[],
    ranges freshq.range_updates, cancellations freshq.cancellations,
    timer_changes freshq.timer_changes, fired freshq.timer_keys, ticks freshq.ticks, lanes int8[], due_times timestamptz[]
) returns table (written freshq.written, updated_ranges int8[], earlier_timers json) language plpgsql as $$
begin
    perform freshq.check_epoch(epoch);
    -- Each table is touched only if it must be, so a lock on it holds up nothing else.
    if cardinality(fired.ids) > 0 then
        perform freshq.remove_fired(fired);
    end if;
    if cardinality(ticks.schedule_ids) > 0 then
        perform freshq.tick(ticks);
    end if;
    if cardinality(timer_changes.actions) > 0 then
        earlier_timers := freshq.change_timers(timer_changes);
    end if;

    select * into written from freshq.write_whole(
        epoch, writer, appends.partition_ids, appends.head_versions, appends.checked_up_tos, appends.sizes,
        appends.hash_sets, appends.frame_sets, cursors.group_ids, cursors.partition_ids, cursors.versions,
        cursors.holds_are_live, cursors.positions, cursors.leases, cursors.lease_ends, cursors.untils,
        cursors.consumed_counts, cursors.troubles, dead.group_ids, dead.partition_ids, dead.offsets,
        dead.creation_times, dead.retries, dead.hashes, dead.frames, dead.errors, replayed_ids, unstaged_ids);
    if not found then raise sqlstate 'FQ002'; end if;

    perform freshq.cancel(one.queue, one.partition, one.place, one.excused_groups)
    from unnest(cancellations.queue_ids, cancellations.partition_ids, cancellations.offsets, cancellations.excused_groups)
        one(queue, partition, place, excused_groups);
    if cardinality(ranges.ids) > 0 then
        updated_ranges := freshq.update_ranges(ranges);
        if cardinality(updated_ranges) < cardinality(ranges.ids) then raise sqlstate 'FQ002'; end if;
    end if;

    if cardinality(ranges.ids) + cardinality(lanes) > 0 then
        insert into freshq.journal (writer, range_groups, range_partitions, range_ids, lanes, due_times)
        values (
            write_job_whole.writer, ranges.group_ids, ranges.partition_ids, ranges.ids,
            write_job_whole.lanes, write_job_whole.due_times);
    end if;
    return next;
exception when sqlstate 'FQ002' then
    return;
end $$;

-- Plans are made once for each connection, perhaps on empty tables, and must stay index probes. These are
-- the functions that a broker calls, and their settings also hold for those that they call.
do $$
declare
    routine record;
begin
    for routine in
        select * from (values
            ('write_job_parts', '50ms'), ('write_job_whole', '50ms'), ('read_ranges', '50ms'), ('range_page', '50ms'),
            ('configure', '50ms'), ('set_paused', '50ms'), ('lanes', '50ms'), ('due_timers', '50ms'),
            ('due_schedules', '50ms'), ('put_schedule', '50ms'), ('purge_timers', '250ms'), ('expire', '250ms'),
            ('changes_since', '5s'), ('seek_group', '5s')
        ) routines(name, lock_timeout)
    loop
        execute format('alter function freshq.%I set plan_cache_mode = force_generic_plan set jit = off
            set enable_seqscan = off set enable_bitmapscan = off set lock_timeout = %L', routine.name, routine.lock_timeout);
        -- Each setting costs time on each call, and the joins of write_job_parts can only be nested loops.
        if routine.name <> 'write_job_parts' then
            execute format('alter function freshq.%I set enable_hashjoin = off set enable_mergejoin = off', routine.name);
        end if;
    end loop;
end $$;

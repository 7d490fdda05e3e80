-- Commits of the log as functions. A prepared statement that calls one costs less than one that calls a procedure,
-- whose arguments are planned each time. The procedures stay, for brokers that are still running.

-- Appends one segment to each partition, and replaces cursors. Each applies, or does not, by itself.
--
-- An append does not apply if its partition is gone or one of its ids may be a duplicate. A null in
-- `checked_up_tos` skips that check. A cursor must still have the version given, where 0 means that it does
-- not exist yet. If its element of `holds_are_live` is not null, that must say whether the stored `until` lies
-- ahead. If its ordinal is in `handed_over`, it must reach just to the end of a segment that this call appends.
--
-- Arrays are unnested in select lists, where their elements are not stored on the way.
create function freshq.commit_log(
    epoch timestamptz, writer int8, note bytea, segment_bytes int4,
    partition_ids int8[], head_versions int8[], checked_up_tos int8[], sizes int4[], hash_sets bytea[], frame_sets bytea[],
    group_ids int4[], cursor_partition_ids int8[], cursor_versions int8[], holds_are_live bool[],
    positions int8[], leases int8[], lease_ends int8[], untils timestamptz[], consumed_counts int8[], troubles jsonb[],
    handed_over int8[],
    out appended int8[], out nexts int8[], out versions int8[], out times timestamptz[], out moved int8[]
) language plpgsql
set plan_cache_mode = force_generic_plan set jit = off set enable_seqscan = off set enable_bitmapscan = off
set lock_timeout = '50ms' as $$
#variable_conflict use_column
declare
    moment timestamptz := clock_timestamp();
    appended_partitions int8[];
    live_groups int4[];
    handed int8;
    no_version constant int8 := -1;
begin
    if epoch <> pg_postmaster_start_time() then
        perform freshq.check_epoch(epoch);
    end if;

    if cardinality(partition_ids) > 0 then
        with applied as (
            update freshq.heads head
            set next = head.next + length(append.hashes) / 16,
                version = head.version + 1,
                generation = (head.version + 1) / 32,
                at = greatest(head.at, moment),
                since = case when head.empty then greatest(head.at, moment) else head.since end,
                empty = false
            from (
                select generate_series(1::int8, cardinality(partition_ids)) as ordinal, unnest(partition_ids) as partition,
                    unnest(head_versions) as version, unnest(checked_up_tos) as checked_up_to, unnest(sizes) as size,
                    unnest(hash_sets) as hashes, unnest(frame_sets) as frames
            ) append
            where head.partition = any(array[append.partition])
                -- Others may have appended since the caller saw the head, which does not stop this append.
                and head.generation >= append.version / 32
                and (append.checked_up_to is null or append.checked_up_to = head.next
                    or freshq.all_new(append.partition, append.checked_up_to, head.next, append.hashes))
            returning append.ordinal, head.partition, head.queue, head.next, head.version, head.at,
                append.size, append.hashes, append.frames
        ), stored as (
            insert into freshq.segments (partition, next, at, count, size, hashes, frames)
            select partition, next, at, length(hashes) / 16, size, hashes, frames from applied
        ), tallied as (
            insert into freshq.tallies (queue, messages, segments, bytes)
            select queue, sum(length(hashes) / 16), count(*), sum(length(hashes) + length(frames))
            from applied group by queue
        )
        select array_agg(partition), array_agg(ordinal), array_agg(next), array_agg(version), array_agg(at)
        into appended_partitions, appended, nexts, versions, times from applied;
    end if;

    foreach handed in array handed_over loop
        if greatest(positions[handed], lease_ends[handed])
            is distinct from nexts[array_position(appended_partitions, cursor_partition_ids[handed])]
        then
            cursor_versions[handed] := no_version;
        end if;
    end loop;

    if 0 = any(cursor_versions) then
        -- The key cannot stop a second cursor in another generation, so creation takes turns by group.
        live_groups := array(
            select g.id from freshq.groups g
            where g.id = any(array(
                select distinct id from unnest(group_ids, cursor_versions) wanted(id, version) where version = 0))
            order by g.id for no key update);
        with missing as materialized (
            select * from (
                select generate_series(1::int8, cardinality(group_ids)) as ordinal, unnest(group_ids) as group_id,
                    unnest(cursor_partition_ids) as partition, unnest(cursor_versions) as version,
                    unnest(positions) as position, unnest(leases) as lease, unnest(lease_ends) as lease_end,
                    unnest(untils) as until, unnest(consumed_counts) as consumed, unnest(troubles) as trouble
            ) wanted
            where wanted.version = 0 and wanted.group_id = any(live_groups)
                and (select stored.version from freshq.cursor(wanted.group_id, wanted.partition) stored) is null
        ), created as (
            insert into freshq.cursors
                (group_id, partition, generation, version, position, lease, lease_end, until, consumed, trouble)
            select group_id, partition, 0, 1, position, lease, lease_end, until, consumed, trouble from missing
        )
        select array_agg(ordinal) into moved from missing;
    end if;

    if 0 < any(cursor_versions) then
        with replaced as (
            update freshq.cursors stored
            set version = stored.version + 1, generation = (stored.version + 1) / 32,
                position = wanted.position, lease = wanted.lease, lease_end = wanted.lease_end, until = wanted.until,
                consumed = wanted.consumed, trouble = wanted.trouble
            from (
                select generate_series(1::int8, cardinality(group_ids)) as ordinal, unnest(group_ids) as group_id,
                    unnest(cursor_partition_ids) as partition, unnest(cursor_versions) as version,
                    unnest(holds_are_live) as hold_is_live,
                    unnest(positions) as position, unnest(leases) as lease, unnest(lease_ends) as lease_end,
                    unnest(untils) as until, unnest(consumed_counts) as consumed, unnest(troubles) as trouble
            ) wanted
            where stored.group_id = any(array[wanted.group_id]) and stored.partition = wanted.partition
                and stored.generation = wanted.version / 32 and stored.version = wanted.version and wanted.version > 0
                and (wanted.hold_is_live is null or wanted.hold_is_live = (stored.until > moment))
            returning wanted.ordinal
        )
        select moved || array_agg(ordinal) into moved from replaced;
    end if;

    if note is null then
        insert into freshq.journal (writer, partitions, groups, cursors)
        values (writer, appended_partitions, group_ids, cursor_partition_ids);
    else
        insert into freshq.journal (writer, partitions, groups, cursors, note, appended, nexts, times, moved, segment_bytes)
        values (
            writer, appended_partitions, group_ids, cursor_partition_ids,
            note, appended, nexts, times, moved, segment_bytes);
    end if;
end $$;

-- The same as a part of a larger commit, which leaves no note.
create or replace function freshq.write_parts(
    epoch timestamptz, writer int8,
    partition_ids int8[], head_versions int8[], checked_up_tos int8[], sizes int4[], hash_sets bytea[], frame_sets bytea[],
    group_ids int4[], cursor_partition_ids int8[], cursor_versions int8[], holds_are_live bool[],
    positions int8[], leases int8[], lease_ends int8[], untils timestamptz[], consumed_counts int8[], troubles jsonb[]
) returns freshq.written language plpgsql as $$
begin
    return freshq.commit_log(
        epoch, writer, null, null, partition_ids, head_versions, checked_up_tos, sizes, hash_sets, frame_sets,
        group_ids, cursor_partition_ids, cursor_versions, holds_are_live,
        positions, leases, lease_ends, untils, consumed_counts, troubles, '{}');
end $$;

-- The same for a commit that is one append and, unless `to_group` is null, its handover to a group that has a cursor.
-- The time that arrays and joins take would be added to a quiet queue's latency, and would limit one whose pushes
-- have no key, since their commits follow one another.
create function freshq.commit_segment(
    epoch timestamptz, writer int8, note bytea, segment_bytes int4,
    partition_id int8, head_version int8, checked_up_to int8, size int4, hashes bytea, frames bytea,
    to_group int4, cursor_version int8, new_position int8, lease int8, lease_end int8, until timestamptz, consumed int8,
    out appended int8[], out nexts int8[], out versions int8[], out times timestamptz[], out moved int8[]
) language plpgsql
set plan_cache_mode = force_generic_plan set jit = off set enable_seqscan = off set enable_bitmapscan = off
set lock_timeout = '50ms' as $$
-- Arguments are named like the columns that they fill.
#variable_conflict use_variable
declare
    moment timestamptz := clock_timestamp();
    messages int4 := length(hashes) / 16;
    applied record;
    moved_groups int4[];
begin
    if epoch <> pg_postmaster_start_time() then
        perform freshq.check_epoch(epoch);
    end if;

    update freshq.heads head
    set next = head.next + messages,
        version = head.version + 1,
        generation = (head.version + 1) / 32,
        at = greatest(head.at, moment),
        since = case when head.empty then greatest(head.at, moment) else head.since end,
        empty = false
    where head.partition = partition_id
        -- Others may have appended since the caller saw the head, which does not stop this append.
        and head.generation >= head_version / 32
        and (checked_up_to is null or checked_up_to = head.next
            or freshq.all_new(partition_id, checked_up_to, head.next, hashes))
    returning head.queue, head.next, head.version, head.at into applied;
    if not found then
        return;
    end if;

    appended := array[1];
    nexts := array[applied.next];
    versions := array[applied.version];
    times := array[applied.at];
    insert into freshq.segments (partition, next, at, count, size, hashes, frames)
    values (partition_id, applied.next, applied.at, messages, size, hashes, frames);
    insert into freshq.tallies (queue, messages, segments, bytes)
    values (applied.queue, messages, 1, length(hashes) + length(frames));

    if greatest(new_position, lease_end) = applied.next then
        update freshq.cursors stored
        set version = cursor_version + 1, generation = (cursor_version + 1) / 32, position = new_position,
            lease = lease, lease_end = lease_end, until = until, consumed = consumed, trouble = null
        where stored.group_id = to_group and stored.partition = partition_id
            and stored.generation = cursor_version / 32 and stored.version = cursor_version
        returning array[to_group], array[1::int8] into moved_groups, moved;
    end if;

    if note is null then
        insert into freshq.journal (writer, partitions, groups, cursors)
        values (writer, array[partition_id], moved_groups, case when moved_groups is not null then array[partition_id] end);
    else
        insert into freshq.journal (writer, partitions, groups, cursors, note, appended, nexts, times, moved, segment_bytes)
        values (
            writer, array[partition_id], moved_groups, case when moved_groups is not null then array[partition_id] end,
            note, appended, nexts, times, moved, segment_bytes);
    end if;
end $$;

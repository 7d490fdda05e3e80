-- What freshq.write_parts does for a commit that is one append and nothing else. Pushes without a key all go to one
-- partition, where their commits follow one another, so the time that arrays and joins take would limit the queue.
-- It has the same settings, which keep its plans and its waits for locks short.
create function freshq.write_append(
    epoch timestamptz, writer int8,
    partition_id int8, head_version int8, checked_up_to int8, size int4, hashes bytea, frames bytea
) returns freshq.written language plpgsql
set plan_cache_mode = force_generic_plan set jit = off set enable_seqscan = off set enable_bitmapscan = off
set lock_timeout = '50ms' as $$
-- Arguments are named like the columns that they fill.
#variable_conflict use_variable
declare
    moment timestamptz := clock_timestamp();
    messages int4 := length(hashes) / 16;
    appended record;
    written freshq.written;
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
    returning head.queue, head.next, head.version, head.at into appended;

    if found then
        insert into freshq.segments (partition, next, at, count, size, hashes, frames)
        values (partition_id, appended.next, appended.at, messages, size, hashes, frames);
        insert into freshq.tallies (queue, messages, segments, bytes)
        values (appended.queue, messages, 1, length(hashes) + length(frames));
        written.appended := array[1];
        written.nexts := array[appended.next];
        written.versions := array[appended.version];
        written.times := array[appended.at];
    end if;

    -- As in freshq.write_parts, this is written even if the append did not apply.
    insert into freshq.journal (writer, partitions, groups, cursors) values (writer, array[partition_id], '{}', '{}');
    return written;
end $$;

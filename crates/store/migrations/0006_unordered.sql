-- Unordered queues. The rules at the top of 0004_engine.sql hold here too. Open ranges are locked after
-- cursors, and whoever adds or removes a group's ranges holds their cursor.

-- Each of these types has an array for each field of the engine's type of the same name.
create type freshq.range_updates as (
    group_ids int4[], partition_ids int8[], ids int8[], versions int8[], not_befores timestamptz[], deadlines timestamptz[],
    nexts int8[], open_counts int4[], leased_untils timestamptz[], cohort_sets bytea[]
);

create type freshq.takes as (
    group_ids int4[], partition_ids int8[], may_create_cursors bool[], counts int4[],
    -- A take's ranges are those from its first to its last in the arrays that follow.
    first_ranges int4[], last_ranges int4[],
    -- `range_starts` says how many of its take's messages come before a range.
    range_ids int8[], range_starts int4[], range_counts int4[], leased_untils timestamptz[], cohort_sets bytea[],
    -- Each range's group and partition again, which spares the journal a join.
    range_group_ids int4[], range_partition_ids int8[]
);

create type freshq.cancellations as (queue_ids int4[], partition_ids int8[], offsets int8[], excused_groups jsonb[]);

-- The `trouble` of an unordered queue's cursor that has this many cancelled messages ahead.
create function freshq.cancelled_ahead(count int8) returns jsonb language sql stable as $$
    select case when count > 0 then jsonb_build_object('cancelled', count) end
$$;

create function freshq.count_cancelled(partition_id int8, first int8) returns int8 language sql stable as $$
    select count(*) from freshq.cancelled mark where mark.partition = partition_id and mark."offset" >= first
$$;

-- A group's open messages on a partition. All those of a range count as leased if any is.
create function freshq.open_messages(owner int4, partition_id int8)
returns table (count int8, leased int8, first int8) language sql stable as $$
    select coalesce(sum(r.open), 0), coalesce(sum(r.open) filter (where r.leased_until > now()), 0), min(r.first)
    from freshq.open_ranges r where r.group_id = owner and r.partition = partition_id
$$;

-- Stores those of these cursors that are missing, where their groups begin.
create function freshq.ensure_cursors(group_ids int4[], partition_ids int8[]) returns void language plpgsql as $$
begin
    -- The key cannot stop a second cursor in another generation, so creation takes turns by group.
    perform from freshq.groups g where g.id = any(group_ids) order by g.id for no key update;
    insert into freshq.cursors (group_id, partition, generation, version, position, lease, lease_end, until, consumed, trouble)
    select track.group_id, track.partition, 0, 1, track.position, 0, 0, 'epoch', 0,
        freshq.cancelled_ahead(freshq.count_cancelled(track.partition, track.position))
    from freshq.tracks(group_ids, partition_ids, only_behind => false) track
    where track.version = 0;
end $$;

-- Locks cursors in the order given. Returns their versions, with null for one that does not exist.
create function freshq.lock_cursors(group_ids int4[], partition_ids int8[]) returns int8[] language plpgsql as $$
begin
    return array(
        select (
            select stored.version from freshq.cursors stored
            where stored.group_id = wanted.group_id and stored.partition = wanted.partition
            order by stored.generation desc limit 1 for update)
        from unnest(group_ids, partition_ids) wanted(group_id, partition));
end $$;

-- Replaces ranges, or deletes those that have nothing open. Returns the ordinals of those that applied.
-- One that is locked is about to get a new version, so waiting for it would be in vain.
create function freshq.update_ranges(updates freshq.range_updates) returns int8[] language plpgsql as $$
#variable_conflict use_column
declare
    moment timestamptz := clock_timestamp();
    applied int8[];
begin
    with locked as materialized (
        select wanted.*, stored.ctid as place
        from unnest(
            updates.group_ids, updates.partition_ids, updates.ids, updates.versions, updates.not_befores,
            updates.deadlines, updates.nexts, updates.open_counts, updates.leased_untils, updates.cohort_sets
        ) with ordinality
            wanted(group_id, partition, id, version, not_before, deadline, next, open, leased_until, cohorts, ordinal),
            lateral (
                select r.ctid from freshq.open_ranges r
                where r.group_id = wanted.group_id and r.partition = wanted.partition and r.id = wanted.id
                    and r.version = wanted.version
                for update skip locked) stored
        where (wanted.not_before is null or wanted.not_before <= moment)
            and (wanted.deadline is null or wanted.deadline > moment)
    ), finished as (
        delete from freshq.open_ranges r where r.ctid = any(array(select place from locked where open = 0))
    ), replaced as (
        update freshq.open_ranges r
        set version = r.version + 1, next = locked.next, open = locked.open, leased_until = locked.leased_until,
            cohorts = locked.cohorts, cancelled = null
        from locked where r.ctid = locked.place and locked.open > 0
    )
    select coalesce(array_agg(ordinal), '{}') into applied from locked;
    return applied;
end $$;

-- Moves each cursor past its next messages, and stores those as open ranges. Returns an object for each
-- take that got any.
create function freshq.take(takes freshq.takes) returns json language plpgsql as $$
#variable_conflict use_column
declare
    versions int8[];
    missing record;
    result json;
begin
    if true = any(takes.may_create_cursors) then
        select array_agg(wanted.group_id) as group_ids, array_agg(wanted.partition) as partition_ids into missing
        from unnest(takes.group_ids, takes.partition_ids, takes.may_create_cursors) wanted(group_id, partition, may_create)
        where wanted.may_create and (select stored.version from freshq.cursor(wanted.group_id, wanted.partition) stored) is null;
        perform freshq.ensure_cursors(missing.group_ids, missing.partition_ids);
    end if;

    -- This is a statement of its own, so that the next sees the takes and cancellations that it waited for.
    versions := freshq.lock_cursors(takes.group_ids, takes.partition_ids);

    with taken as materialized (
        select wanted.*, stored.generation, span.first, span.next, head.next as head_next, marks.cancelled,
            stored.consumed + span.next - span.first - cardinality(marks.cancelled) as consumed,
            case when span.next < head.next then (stored.trouble ->> 'cancelled')::int8 - cardinality(marks.cancelled) end
                as still_cancelled
        from unnest(takes.group_ids, takes.partition_ids, versions, takes.counts, takes.first_ranges, takes.last_ranges)
                with ordinality wanted(group_id, partition, version, count, first_range, last_range, ordinal),
            freshq.cursor(wanted.group_id, wanted.partition) stored,
            freshq.head(wanted.partition) head,
            lateral (
                select greatest(stored.position, head.low) as first,
                    least(greatest(stored.position, head.low) + wanted.count, head.next) as next) span,
            lateral (
                select array(
                    select mark."offset" from freshq.cancelled mark
                    where mark.partition = wanted.partition and mark."offset" >= span.first and mark."offset" < span.next
                    order by mark."offset") as cancelled
                offset 0) marks
        where wanted.version is not null and span.first < span.next
    ), moved as (
        update freshq.cursors stored
        set version = stored.version + 1, generation = (stored.version + 1) / 32, position = taken.next,
            consumed = taken.consumed, trouble = freshq.cancelled_ahead(taken.still_cancelled)
        from taken
        where stored.group_id = any(array[taken.group_id]) and stored.partition = taken.partition
            and stored.generation = taken.generation
    ), opened as (
        insert into freshq.open_ranges (group_id, partition, id, version, first, next, open, leased_until, cohorts, cancelled)
        select taken.group_id, taken.partition, new.id, 1, span.first, span.next,
            span.next - span.first - cardinality(marks.cancelled), new.leased_until, new.cohorts, nullif(marks.cancelled, '{}')
        from taken,
            unnest(
                takes.range_ids[taken.first_range:taken.last_range],
                takes.range_starts[taken.first_range:taken.last_range],
                takes.range_counts[taken.first_range:taken.last_range],
                takes.leased_untils[taken.first_range:taken.last_range],
                takes.cohort_sets[taken.first_range:taken.last_range]
            ) new(id, start, count, leased_until, cohorts),
            lateral (select taken.first + new.start as first, least(taken.first + new.start + new.count, taken.next) as next) span,
            lateral (
                select array(select mark from unnest(taken.cancelled) mark where mark >= span.first and mark < span.next)
                    as cancelled
                offset 0) marks
        where span.next - span.first > cardinality(marks.cancelled)
    )
    select json_agg(outcome) into result from (
        select ordinal, first, cancelled, version + 1 as version, next as position, consumed, head_next as "end",
            greatest(still_cancelled, 0) as cancelled_ahead,
            case when next < head_next then (
                select s.at from freshq.segments s where s.partition = taken.partition and s.next > taken.next
                order by s.next limit 1) end as oldest
        from taken) outcome;
    return result;
end $$;

-- Marks a message, so that no take opens it. It raises FQ002 if a group that is not excused has taken it.
create function freshq.cancel(queue_id int4, partition_id int8, place int8, excused_groups jsonb)
returns void language plpgsql as $$
declare
    group_ids int4[];
    partition_ids int8[];
begin
    -- With these locks nobody can take the message, or create a group or a cursor that could.
    perform from freshq.queues q where q.id = queue_id and not q.ordered for update;
    if not found then raise sqlstate 'FQ002'; end if;
    group_ids := array(select g.id from freshq.groups g where g.queue = queue_id order by g.id for no key update);
    partition_ids := array_fill(partition_id, array[cardinality(group_ids)]);
    perform freshq.lock_cursors(group_ids, partition_ids);
    if exists (
        select from freshq.positions_on(array[partition_id]) track
        where track.position > place and not excused_groups @> to_jsonb(track.group_id)
    ) then
        raise sqlstate 'FQ002';
    end if;

    -- A cursor counts what is cancelled ahead of it. But it would also fix the start of a group that has none yet.
    perform freshq.ensure_cursors(array_agg(track.group_id), array_agg(track.partition))
    from freshq.positions_on(array[partition_id]) track
    where track.position <= place and (select g.mode from freshq.groups g where g.id = track.group_id) is not null;
    insert into freshq.cancelled (partition, "offset", queue) values (partition_id, place, queue_id) on conflict do nothing;
    if not found then return; end if;
    update freshq.cursors stored
    set version = stored.version + 1, generation = (stored.version + 1) / 32,
        position = case when track.position = place then place + 1 else stored.position end,
        trouble = case when track.position = place then stored.trouble
            else freshq.cancelled_ahead(coalesce((stored.trouble ->> 'cancelled')::int8, 0) + 1) end
    from freshq.positions_on(array[partition_id]) track
    where stored.group_id = any(array[track.group_id]) and stored.partition = partition_id
        and stored.generation = track.version / 32 and track.position <= place;
    insert into freshq.journal (partitions) values (array[partition_id]);
end $$;

-- Those of these ranges that exist, with their partitions' names.
create function freshq.read_ranges(group_ids int4[], partition_ids int8[], ids int8[])
returns table (partition_name text, stored freshq.open_ranges) language plpgsql stable as $$
begin
    return query
    select (select p.name from freshq.partitions p where p.id = wanted.partition) collate "default", r
    from unnest(group_ids, partition_ids, ids) wanted(group_id, partition, id)
        join freshq.open_ranges r
            on r.group_id = any(array[wanted.group_id]) and r.partition = wanted.partition and r.id = wanted.id;
end $$;

-- A group's next ranges by key.
create function freshq.range_page(owner int4, after_partition int8, after_id int8, page int4)
returns table (partition_name text, stored freshq.open_ranges) language plpgsql stable as $$
begin
    return query
    select (select p.name from freshq.partitions p where p.id = r.partition) collate "default", r
    from freshq.open_ranges r where r.group_id = owner and (r.partition, r.id) > (after_partition, after_id)
    order by r.partition, r.id limit page;
end $$;

-- Deleting a group or its queue calls this.
create or replace function freshq.drop_cursors(group_ids int4[]) returns int8 language plpgsql as $$
declare
    dropped int8;
begin
    perform from freshq.cursors c where c.group_id = any(group_ids) order by c.group_id, c.partition for update;
    delete from freshq.open_ranges r where r.group_id = any(group_ids);
    delete from freshq.cursors c where c.group_id = any(group_ids);
    get diagnostics dropped = row_count;
    return dropped;
end $$;

-- freshq.seek, and what an unordered queue needs besides.
create function freshq.seek_group(owner int4, only_partition int8, moment timestamptz) returns int8 language plpgsql as $$
declare
    moved int8 := freshq.seek(owner, only_partition, moment);
    queue_id int4 := (
        select q.id from freshq.queues q where q.id = (select g.queue from freshq.groups g where g.id = owner) and not q.ordered);
begin
    if queue_id is null then return moved; end if;
    delete from freshq.open_ranges r where r.group_id = owner and (only_partition is null or r.partition = only_partition);
    update freshq.cursors stored set trouble = freshq.cancelled_ahead(freshq.count_cancelled(stored.partition, stored.position))
    where stored.group_id = owner
        and stored.partition = any(array(select distinct mark.partition from freshq.cancelled mark where mark.queue = queue_id))
        and (only_partition is null or stored.partition = only_partition);
    if only_partition is not null then
        update freshq.groups g set revision = g.revision + 1 where g.id = owner;
        insert into freshq.journal (queue, groups) values (queue_id, array[owner]);
    end if;
    return moved;
end $$;

-- Prepares a queue, which the caller has locked, for the other way of delivering. Its groups get new ids,
-- so nothing that was decided the old way can be written.
create function freshq.change_ordering(queue_id int4) returns void language plpgsql as $$
declare
    group_ids int4[] := array(select g.id from freshq.groups g where g.queue = queue_id order by g.id for update);
    obstacle text;
    old_id int4;
    new_id int4;
begin
    perform from freshq.cursors c where c.group_id = any(group_ids) order by c.group_id, c.partition for update;
    obstacle := case
        when exists (
            select from freshq.cursors c
            where c.group_id = any(group_ids) and c.lease <> 0 and c.position < c.lease_end and c.until > clock_timestamp()
        ) then 'a worker holds messages. Pause the queue, and try again when they are done'
        when exists (
            select from freshq.cursors c where c.group_id = any(group_ids) and c.trouble -> 'skipped' <> '[]'
        ) then 'a dead letter lies among messages that are not completed. Let the workers pass it, and try again'
        when exists (
            select from freshq.open_ranges r, freshq.head(r.partition) still_exists where r.group_id = any(group_ids)
        ) then 'messages are leased or wait for a retry, and later ones may be completed. Let the workers drain the queue, '
            'and try again'
        when exists (
            select from (
                select mark.partition, max(mark."offset") as last from freshq.cancelled mark
                where mark.queue = queue_id group by mark.partition) marks
            where marks.last >= coalesce((select min(track.position) from freshq.positions_on(array[marks.partition]) track), 0)
        ) then 'a cancelled message would be delivered. Let every group pass it, or purge the queue, and try again' end;
    if obstacle is not null then
        raise 'ordered: cannot change now, since %', obstacle using errcode = 'FQ003';
    end if;

    delete from freshq.open_ranges r where r.group_id = any(group_ids);
    delete from freshq.cancelled mark where mark.queue = queue_id;
    foreach old_id in array group_ids loop
        update freshq.groups g set id = default where g.id = old_id returning g.id into new_id;
        update freshq.cursors c set group_id = new_id, lease = 0, lease_end = 0, until = 'epoch', trouble = null
        where c.group_id = old_id;
    end loop;
end $$;

-- Creates a queue or replaces its configuration. It raises FQ002 if a revision is given and the queue has
-- another. A change of order takes time for each cursor, so unless it `may_take_long` it returns false instead.
create function freshq.configure(
    of_tenant uuid, queue_name text, new_namespace text, new_task text, new_options jsonb, new_ordered bool,
    known_revision int4, may_take_long bool
) returns bool language plpgsql as $$
declare
    stored freshq.queues;
begin
    if not new_ordered then
        perform freshq.check_release_1_has_gone('ordered: false');
    end if;
    perform freshq.ensure_queues(
        array[of_tenant], array[queue_name], array[new_namespace], array[new_task], array[new_options], array[true]);
    select * into stored from freshq.queues q where q.tenant = of_tenant and q.name = queue_name;
    if (stored.namespace, stored.task, stored.options, stored.ordered) = (new_namespace, new_task, new_options, new_ordered)
        and stored.revision = coalesce(known_revision, stored.revision)
    then
        return true;
    end if;

    select * into stored from freshq.queues q where q.id = stored.id for no key update;
    if stored.revision <> known_revision then raise sqlstate 'FQ002'; end if;
    if stored.ordered <> new_ordered then
        perform from freshq.queues q where q.id = stored.id for update;
        if not may_take_long and exists (select from freshq.groups g where g.queue = stored.id) then
            return false;
        end if;
        perform freshq.change_ordering(stored.id);
    end if;
    with changed as (
        update freshq.queues q
        set namespace = new_namespace, task = new_task, options = new_options, ordered = new_ordered, revision = q.revision + 1
        where q.id = stored.id returning q.id
    )
    insert into freshq.journal (queue) select id from changed;
    return true;
end $$;

-- Pauses or resumes a queue, or only one of its groups.
create function freshq.set_paused(queue_id int4, only_group int4, is_paused bool) returns void language plpgsql as $$
begin
    if is_paused then
        perform freshq.check_release_1_has_gone('pause');
    end if;
    if only_group is null then
        update freshq.queues q set paused = is_paused where q.id = queue_id;
        insert into freshq.journal (queue) values (queue_id);
    else
        update freshq.groups g set paused = is_paused where g.id = only_group;
        insert into freshq.journal (queue, groups) values (queue_id, array[only_group]);
    end if;
end $$;

-- Deletes what points at messages before the cuts. A range with a live lease stays, so that its worker can ack.
create function freshq.forget_deleted(queue_id int4, partition_ids int8[], cuts int8[]) returns void language plpgsql as $$
begin
    delete from freshq.cancelled mark using unnest(partition_ids, cuts) cut(partition, upto)
    where mark.partition = any(array[cut.partition]) and mark."offset" < cut.upto;
    with touched as materialized (
        select r.group_id, r.partition, r.id, cut.upto,
            r.next <= cut.upto and (r.leased_until is null or r.leased_until <= now()) as is_emptied
        from unnest(partition_ids, cuts) cut(partition, upto),
            lateral (select g.id from freshq.groups g where g.queue = queue_id offset 0) g,
            freshq.open_ranges r
        where r.group_id = any(array[g.id]) and r.partition = cut.partition and r.first < cut.upto
            and (r.deleted_before < r.next or r.leased_until is null or r.leased_until <= now())
        for update of r
    ), emptied as (
        delete from freshq.open_ranges r using touched
        where r.group_id = any(array[touched.group_id]) and r.partition = touched.partition and r.id = touched.id
            and touched.is_emptied
    ), marked as (
        update freshq.open_ranges r set deleted_before = touched.upto, version = r.version + 1 from touched
        where r.group_id = any(array[touched.group_id]) and r.partition = touched.partition and r.id = touched.id
            and not touched.is_emptied
    )
    insert into freshq.journal (range_groups, range_partitions, range_ids)
    select array_agg(group_id), array_agg(partition), array_agg(id) from touched having count(*) > 0;
end $$;

-- One step of retention: up to 200 segments from each of the next 100 partitions, oldest first.
-- Returns where to go on, or nulls at the end. Heads are locked last, and only for the commit.
create or replace function freshq.expire(
    queue_id int4, any_before timestamptz, consumed_before timestamptz, dedup_window interval,
    inout after_since timestamptz, inout after_partition int8
) language plpgsql as $$
declare
    ids int8[];
    cuts int8[];
    sinces timestamptz[];
    places int8[];
begin
    if not freshq.my_turn('retention') then
        select null, null into after_since, after_partition;
        return;
    end if;
    with due as materialized (
        select h as head, h.partition, h.low, h.next, h.since from freshq.heads h
        where h.queue = queue_id and not h.empty and (h.since, h.partition) > (after_since, after_partition)
            and h.since < greatest(any_before, consumed_before)
        order by h.since, h.partition limit 100
    ), cut as materialized (
        select d.partition, d.low, d.since, coalesce((
            select s.next - s.count from (
                select s.next, s.count, s.at, row_number() over (order by s.next rows unbounded preceding) as place
                from freshq.segments s where s.partition = d.partition and s.next > d.low order by s.next) s
            where s.place > 200 or not (s.at < any_before or (s.at < consumed_before and s.next <= passed.upto))
            limit 1), d.next) as upto
        from due d, lateral (
            -- A group has passed what lies before its cursor and before all its open ranges.
            select coalesce(min(least(freshq.position(d.head, c.position, g.start_at), open.first)), 0) as upto
            from freshq.groups g
                left join freshq.cursor(g.id, d.partition) c on true
                cross join freshq.open_messages(g.id, d.partition) open
            where g.queue = queue_id and consumed_before > any_before) passed
    ), gone as (
        delete from freshq.segments s using cut c
        where s.partition = any(array[c.partition]) and s.next > c.low and s.next <= c.upto
        returning s.partition, s.next, s.at, s.count, length(s.hashes) + length(s.frames) as bytes,
            case when s.at + dedup_window > now() then s.hashes || ''::bytea end as hashes
    ), remembered as (
        insert into freshq.spent_hashes (partition, next, at, expires_at, hashes)
        select partition, next, at, at + dedup_window, hashes from gone where hashes is not null
    ), tallied as (
        insert into freshq.tallies (queue, messages, segments, bytes)
        select queue_id, -sum(count), -count(*), -sum(bytes) from gone having count(*) > 0
    )
    select array_agg(partition) filter (where upto > low), array_agg(upto) filter (where upto > low),
        array_agg(since order by since desc, partition desc), array_agg(partition order by since desc, partition desc)
    into ids, cuts, sinces, places from cut;
    after_since := sinces[1];
    after_partition := places[1];
    if ids is null then return; end if;

    if (select not q.ordered from freshq.queues q where q.id = queue_id) then
        perform freshq.forget_deleted(queue_id, ids, cuts);
    end if;
    perform freshq.lock_heads(ids);
    update freshq.heads h set low = u.upto, empty = h.next = u.upto, since = coalesce((
        select s.at from freshq.segments s where s.partition = u.id and s.next > u.upto order by s.next limit 1), now())
    from unnest(ids, cuts) u(id, upto)
    where h.partition = any(array[u.id]) and h.generation = (select n.generation from freshq.head(u.id) n);
    insert into freshq.journal (partitions) values (ids);
end $$;

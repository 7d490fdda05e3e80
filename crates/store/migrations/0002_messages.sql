-- The path of a message. Each function takes arrays and is called as one statement, so that many
-- requests share a commit and no lock outlives a round trip. Callers sort their arrays by key, and
-- locks are taken in this order: queues, heads, groups, cursors.
--
-- Joins to an array say `key = any(array[u.key])`, not `key = u.key`. That leaves the planner one
-- plan, an index probe for each element, even if it believes that the table is empty.

create function freshq.head(id int8) returns setof freshq.heads language sql stable as $$
    select * from freshq.heads h where h.partition = id order by h.generation desc limit 1
$$;

create function freshq.cursor(owner int4, id int8) returns setof freshq.cursors language sql stable as $$
    select * from freshq.cursors c where c.group_id = owner and c.partition = id order by c.generation desc limit 1
$$;

-- The first offset created at or after a time. Time never goes back in a partition, so bisect.
create function freshq.offset_at(h freshq.heads, moment timestamptz) returns int8 language plpgsql stable as $$
declare
    below int8 := h.low;
    above int8 := h.next;
    middle record;
begin
    if h.empty or h.at < moment then return h.next; end if;
    if h.since >= moment then return h.low; end if;
    while below < above loop
        select s.next, s.count, s.at into middle from freshq.segments s
        where s.partition = h.partition and s.next > (below + above) / 2 order by s.next limit 1;
        exit when not found or middle.next - middle.count >= above;
        if middle.at >= moment then above := middle.next - middle.count; else below := middle.next; end if;
    end loop;
    return below;
end $$;

-- Where a group stands on a partition, with or without a cursor.
create function freshq.position(h freshq.heads, cursor_position int8, start_at timestamptz) returns int8
language sql stable as $$
    select case
        when cursor_position is not null then greatest(cursor_position, h.low)
        when h.at < start_at then h.next
        when h.since >= start_at then h.low
        else freshq.offset_at(h, start_at) end
$$;

-- Finds or creates partitions. `window_start` is where the hashes that still count begin.
create function freshq.open_partitions(queue_ids int4[], names text[], window_starts timestamptz[])
returns table (ordinal int8, id int8, version int8, next int8, window_start int8) language plpgsql as $$
#variable_conflict use_column
begin
    if exists (
        select from unnest(queue_ids, names) u(queue, name)
        where (select p.id from freshq.partitions p where p.queue = u.queue and p.name = u.name) is null
    ) then
        with live as materialized (
            select q.id from freshq.queues q where q.id = any(queue_ids) order by q.id for key share
        ), created as (
            insert into freshq.partitions (queue, name, created_at)
            select u.queue, u.name, now() from unnest(queue_ids, names) u(queue, name)
            where u.queue = any(array(select id from live)) order by u.queue, u.name collate "C"
            on conflict (queue, name) do nothing returning id, queue
        ), headed as (
            insert into freshq.heads (partition, queue, since) select id, queue, now() from created
        )
        insert into freshq.tallies (queue, partitions) select queue, count(*) from created group by queue;
    end if;
    return query
    select u.ordinal, h.partition, h.version, h.next, case
        when h.at < u.moment then h.next
        when h.since < u.moment then freshq.offset_at(h, u.moment)
        else coalesce((
            select s.next - length(s.hashes) / 16 from freshq.spent_hashes s
            where s.partition = h.partition order by s.next limit 1), h.low) end
    from unnest(queue_ids, names, window_starts) with ordinality u(queue, name, moment, ordinal),
        lateral (select p.id from freshq.partitions p where p.queue = u.queue and p.name = u.name limit 1) p,
        freshq.head(p.id) h;
end $$;

-- The hashes of the segments, kept or deleted, that end after `after` and no later than `upto`.
create function freshq.hashes(id int8, after int8, upto int8)
returns table (next int8, at timestamptz, hashes bytea) language sql stable as $$
    select s.next, s.at, s.hashes from freshq.segments s where s.partition = id and s.next > after and s.next <= upto
    union all
    select s.next, s.at, s.hashes from freshq.spent_hashes s
    where s.partition = id and s.next > after and s.next <= upto
$$;

create function freshq.read_hashes(ids int8[], afters int8[], uptos int8[])
returns table (ordinal int8, next int8, at timestamptz, hashes bytea) language plpgsql stable as $$
begin
    return query
    select u.ordinal, s.next, s.at, s.hashes
    from unnest(ids, afters, uptos) with ordinality u(id, after, upto, ordinal), freshq.head(u.id) still_exists,
        lateral (select * from freshq.hashes(u.id, u.after, u.upto) offset 0) s;
end $$;

create function freshq.split_hashes(hashes bytea) returns setof bytea language sql immutable as $$
    select substring(hashes from i for 16) from generate_series(1, length(hashes), 16) i
$$;

-- Whether none of `fresh` was appended since the offset that the broker vouches for. Volatile, so
-- that it sees a commit which its caller had to wait for. A broker far behind must catch up first.
create function freshq.all_new(id int8, vouched int8, head int8, fresh bytea) returns bool
language plpgsql volatile as $$
begin
    return head - vouched between 0 and 10000 and not exists (
        select * from freshq.split_hashes(fresh)
        intersect
        select one from freshq.hashes(id, vouched, head) s, freshq.split_hashes(s.hashes) one);
end $$;

-- The segments that hold each range of offsets, until `budget` bytes of a range have been read.
create function freshq.read_segments(ids int8[], froms int8[], tos int8[], budgets int8[])
returns table (ordinal int8, next int8, at timestamptz, hashes bytea, frames bytea) language plpgsql stable as $$
begin
    return query
    select u.ordinal, s.next, s.at, s.hashes, s.frames
    from unnest(ids, froms, tos, budgets) with ordinality u(id, first, last, budget, ordinal), lateral (
        select s.*, sum(s.size) over (order by s.next rows unbounded preceding) - s.size as before
        from freshq.segments s
        where s.partition = u.id and s.next > u.first and s.next <= coalesce((
            select e.next from freshq.segments e where e.partition = u.id and e.next >= u.last
            order by e.next limit 1), u.last)
        order by s.next) s
    where s.before < u.budget;
end $$;

-- Creates the cursors whose version is 0, if they do not exist yet, and returns their ordinals.
create function freshq.create_cursors(
    group_ids int4[], ids int8[], versions int8[],
    positions int8[], leases int8[], lease_ends int8[], untils timestamptz[], counts int8[], troubles jsonb[]
) returns int8[] language plpgsql as $$
declare
    -- The key cannot stop a second cursor in another generation, so creation takes turns by group.
    live int4[] := array(select g.id from freshq.groups g where g.id = any(group_ids) order by g.id for no key update);
    applied int8[];
begin
    with missing as materialized (
        select * from unnest(group_ids, ids, versions, positions, leases, lease_ends, untils, counts, troubles)
            with ordinality u(group_id, id, version, position, lease, lease_end, until, consumed, trouble, ordinal)
        where u.version = 0 and u.group_id = any(live)
            and (select c.version from freshq.cursor(u.group_id, u.id) c) is null
    ), created as (
        insert into freshq.cursors
            (group_id, partition, generation, version, position, lease, lease_end, until, consumed, trouble)
        select group_id, id, 0, 1, position, lease, lease_end, until, consumed, trouble from missing
    )
    select array_agg(ordinal) into applied from missing;
    return applied;
end $$;

-- The ordinals of the appends that were applied, each with its partition's new head, and those of the moves.
create type freshq.written as (appended int8[], nexts int8[], versions int8[], times timestamptz[], moved int8[]);

-- Appends one segment to each partition, and replaces cursors. Each applies or not by itself.
--
-- An append does not if its partition is gone, its generation has moved on, or an id may be a
-- duplicate; `vouched` null skips that check. A cursor must still be at the version given, and a
-- guard of 1 also needs its old `until` to lie ahead, and -1 behind.
create function freshq.write(
    epoch timestamptz, writer int8,
    ids int8[], versions int8[], vouched int8[], sizes int4[], hash_sets bytea[], frame_sets bytea[],
    group_ids int4[], cursor_ids int8[], cursor_versions int8[], guards int2[],
    positions int8[], leases int8[], lease_ends int8[], untils timestamptz[], counts int8[], troubles jsonb[]
) returns freshq.written language plpgsql as $$
#variable_conflict use_column
declare
    moment timestamptz := clock_timestamp();
    done freshq.written;
begin
    -- After a failover, offsets and versions may be used again, so what a broker remembers is void.
    if epoch <> pg_postmaster_start_time() then
        raise 'the database server has restarted or changed' using errcode = 'FQ001';
    end if;
    if cardinality(ids) > 0 then
        with moved as (
            update freshq.heads h
            set next = h.next + length(u.hashes) / 16, version = h.version + 1, generation = (h.version + 1) / 32,
                at = greatest(h.at, moment), empty = false,
                since = case when h.empty then greatest(h.at, moment) else h.since end
            from unnest(ids, versions, vouched, sizes, hash_sets, frame_sets)
                with ordinality u(id, version, vouched, size, hashes, frames, ordinal)
            where h.partition = any(array[u.id]) and h.generation = u.version / 32
                and (u.vouched is null or h.next = u.vouched or freshq.all_new(u.id, u.vouched, h.next, u.hashes))
            returning u.ordinal, h.partition, h.queue, h.next, h.version, h.at, u.size, u.hashes, u.frames
        ), stored as (
            insert into freshq.segments (partition, next, at, count, size, hashes, frames)
            select partition, next, at, length(hashes) / 16, size, hashes, frames from moved
        ), tallied as (
            insert into freshq.tallies (queue, messages, segments, bytes)
            select queue, sum(length(hashes) / 16), count(*), sum(length(hashes) + length(frames))
            from moved group by queue
        )
        select array_agg(ordinal), array_agg(next), array_agg(version), array_agg(at), null into done from moved;
    end if;
    if 0 = any(cursor_versions) then
        done.moved := freshq.create_cursors(
            group_ids, cursor_ids, cursor_versions, positions, leases, lease_ends, untils, counts, troubles);
    end if;
    if 0 < any(cursor_versions) then
        with moved as (
            update freshq.cursors c
            set version = c.version + 1, generation = (c.version + 1) / 32, position = u.position, lease = u.lease,
                lease_end = u.lease_end, until = u.until, consumed = u.consumed, trouble = u.trouble
            from unnest(group_ids, cursor_ids, cursor_versions, guards, positions, leases, lease_ends, untils, counts, troubles)
                with ordinality u(group_id, id, version, guard, position, lease, lease_end, until, consumed, trouble, ordinal)
            where c.group_id = any(array[u.group_id]) and c.partition = u.id and c.generation = u.version / 32
                and u.version > 0 and c.version = u.version and (u.guard = 0 or (u.guard > 0) = (c.until > moment))
            returning u.ordinal
        )
        select done.moved || array(select ordinal from moved) into done.moved;
    end if;
    insert into freshq.journal (writer, partitions, groups, cursors) values (write.writer, ids, group_ids, cursor_ids);
    return done;
end $$;

-- The same, and it writes dead letters and removes the rows that were replayed or unstaged: all of
-- it, or none of it and no row.
create function freshq.transact(
    epoch timestamptz, writer int8,
    ids int8[], versions int8[], vouched int8[], sizes int4[], hash_sets bytea[], frame_sets bytea[],
    group_ids int4[], cursor_ids int8[], cursor_versions int8[], guards int2[],
    positions int8[], leases int8[], lease_ends int8[], untils timestamptz[], counts int8[], troubles jsonb[],
    dead_groups int4[], dead_ids int8[], dead_offsets int8[], dead_times timestamptz[], dead_retries int4[],
    dead_hashes bytea[], dead_frames bytea[], dead_errors bytea[],
    replayed int8[], unstaged int8[]
) returns setof freshq.written language plpgsql as $$
declare
    removed int8;
    done freshq.written;
begin
    with letters as (delete from freshq.dead_letters d where d.id = any(replayed) returning 1),
        staged as (delete from freshq.staged s where s.id = any(unstaged) returning 1)
    select (select count(*) from letters) + (select count(*) from staged) into removed;
    if removed <> cardinality(replayed) + cardinality(unstaged) then raise sqlstate 'FQ002'; end if;
    done := freshq.write(
        epoch, writer, ids, versions, vouched, sizes, hash_sets, frame_sets,
        group_ids, cursor_ids, cursor_versions, guards, positions, leases, lease_ends, untils, counts, troubles);
    if coalesce(cardinality(done.appended || done.moved), 0) <> cardinality(ids) + cardinality(group_ids) then
        raise sqlstate 'FQ002';
    end if;
    insert into freshq.dead_letters (queue, group_name, partition, "offset", created_at, retries, hash, frames, error)
    select g.queue, g.name, u.id, u.place, u.created_at, u.retries, u.hash, u.frames, u.error
    from unnest(dead_groups, dead_ids, dead_offsets, dead_times, dead_retries, dead_hashes, dead_frames, dead_errors)
        u(group_id, id, place, created_at, retries, hash, frames, error),
        lateral (select g.queue, g.name from freshq.groups g where g.id = u.group_id limit 1) g;
    return next done;
exception when sqlstate 'FQ002' then
    return;
end $$;

create type freshq.track as (
    group_id int4, partition int8, name text, next int8, oldest timestamptz,
    version int8, position int8, lease int8, lease_end int8, until timestamptz, consumed int8, trouble jsonb
);

-- Where each group stands on the partition paired with it. Pairs across queues give no row.
create function freshq.tracks(group_ids int4[], ids int8[], only_behind bool) returns setof freshq.track
language plpgsql stable as $$
begin
    return query
    select u.group_id, u.id, (select p.name from freshq.partitions p where p.id = u.id) collate "default", h.next,
        case when s.position < h.next then (
            select e.at from freshq.segments e where e.partition = u.id and e.next > s.position
            order by e.next limit 1) end,
        coalesce(c.version, 0), s.position, coalesce(c.lease, 0), coalesce(c.lease_end, 0),
        coalesce(c.until, 'epoch'), coalesce(c.consumed, 0), c.trouble
    from unnest(group_ids, ids) u(group_id, id)
        cross join lateral (select g.queue, g.start_at from freshq.groups g where g.id = u.group_id limit 1) g
        join freshq.head(u.id) h on h.queue = g.queue
        left join freshq.cursor(u.group_id, u.id) c on true
        cross join lateral (select freshq.position(h, c.position, g.start_at) as position offset 0) s
    where not only_behind or s.position < h.next;
end $$;

-- The same for every group that reads these partitions.
create function freshq.partition_tracks(ids int8[]) returns setof freshq.track language plpgsql stable as $$
begin
    return query
    select t.* from (
        select array_agg(g.id) as group_ids, array_agg(u.id) as ids
        from unnest(ids) u(id), freshq.head(u.id) h,
            lateral (select g.id from freshq.groups g where g.queue = h.queue offset 0) g
    ) pairs, freshq.tracks(pairs.group_ids, pairs.ids, false) t;
end $$;

-- A page of a group's backlog. Each row has the name to go on after, null on the last page.
create function freshq.backlog(owner int4, queue_id int4, after text, page int4)
returns table (resume text, track freshq.track) language plpgsql stable as $$
begin
    return query
    select case when cardinality(p.ids) = page then p.last end collate "default", t
    from (
        select coalesce(array_agg(p.id), '{}') as ids, max(p.name) as last from (
            select p.id, p.name from freshq.partitions p where p.queue = queue_id and p.name > after
            order by p.name limit page) p
    ) p left join freshq.tracks(array_fill(owner, array[cardinality(p.ids)]), p.ids, true) t on true;
end $$;

-- What was committed since the snapshot `seen`. Sequence order is not commit order, so ask by xid.
create function freshq.changes(reader int8, seen_text text) returns table (
    snapshot text, epoch timestamptz, moment timestamptz, first_staged int8,
    queue int4, partitions int8[], groups int4[], cursors int8[], report text
) language plpgsql stable as $$
declare
    current pg_snapshot := pg_current_snapshot();
    seen pg_snapshot := coalesce(seen_text::pg_snapshot, current);
    running xid8[] := array(select pg_snapshot_xip(seen));
begin
    snapshot := current::text;
    epoch := pg_postmaster_start_time();
    if seen_text is null then
        select s.id into first_staged from freshq.staged s order by s.id limit 1;
    else
        select min(s.id) into first_staged from (
            select s.id from freshq.staged s where s.xid >= pg_snapshot_xmax(seen) and s.xid < pg_snapshot_xmax(current)
            union all select s.id from freshq.staged s where s.xid = any(running) offset 0) s;
    end if;
    return query
    select null::text, null::timestamptz, null::timestamptz, null::int8,
        j.queue, j.partitions, j.groups, j.cursors, j.report
    from (
        select * from freshq.journal j where j.xid >= pg_snapshot_xmax(seen) and j.xid < pg_snapshot_xmax(current)
        union all select * from freshq.journal j where j.xid = any(running)) j
    where j.writer <> reader;
    moment := clock_timestamp();
    return next;
end $$;

-- Enqueues inside the caller's transaction, and returns the transaction id. It takes no lock.
create function freshq.push(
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
        when tenant is null then 'tenant must not be null' end;
    if problem is not null then
        raise 'freshq.push: %', problem using errcode = 'invalid_parameter_value';
    end if;
    insert into freshq.staged (tenant, queue, partition, transaction_id, payload)
    values (tenant, queue, partition, transaction_id, btrim(payload::text, e' \t\r\n'));
    return transaction_id;
end $$;

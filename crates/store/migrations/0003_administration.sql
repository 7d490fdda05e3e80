-- Changes to queues and groups, and upkeep.

create function freshq.drop_cursors(group_ids int4[]) returns int8 language plpgsql as $$
declare
    dropped int8;
begin
    perform from freshq.cursors c where c.group_id = any(group_ids) order by c.group_id, c.partition for update;
    delete from freshq.cursors c where c.group_id = any(group_ids);
    get diagnostics dropped = row_count;
    return dropped;
end $$;

-- Segments can be many, so they are left to freshq.empty_trash.
create function freshq.delete_queue(doomed int4) returns void language plpgsql as $$
declare
    group_ids int4[];
begin
    perform from freshq.queues q where q.id = doomed for update;
    perform from freshq.heads h where h.queue = doomed order by h.partition for update;
    group_ids := array(select g.id from freshq.groups g where g.queue = doomed order by g.id for update);
    perform freshq.drop_cursors(group_ids);
    delete from freshq.heads h where h.queue = doomed;
    with gone as (delete from freshq.partitions p where p.queue = doomed returning p.id)
    insert into freshq.trash select id from gone;
    delete from freshq.dead_letters d where d.queue = doomed;
    delete from freshq.history h where h.queue = doomed;
    delete from freshq.totals t where t.queue = doomed;
    delete from freshq.queues q where q.id = doomed;
    insert into freshq.journal (queue) values (doomed);
end $$;

-- A group that keeps its subscription gets a new id, so that no old lease can touch its new cursors.
create function freshq.delete_groups(group_ids int4[], forget bool) returns int8 language plpgsql as $$
begin
    insert into freshq.journal (queue)
    select g.queue from freshq.groups g where g.id = any(group_ids) order by g.id for update;
    if forget then
        delete from freshq.groups g where g.id = any(group_ids);
    else
        update freshq.groups g set id = default where g.id = any(group_ids);
    end if;
    return freshq.drop_cursors(group_ids);
end $$;

-- Moves a group's cursors to a time, or to the end if it is null. Returns how many.
create function freshq.seek(owner int4, only_partition int8, moment timestamptz) returns int8 language plpgsql as $$
declare
    queue_id int4;
    ids int8[];
begin
    select g.queue into queue_id from freshq.groups g where g.id = owner for no key update;
    if only_partition is null then
        ids := array(select p.id from freshq.partitions p where p.queue = queue_id order by p.id);
        update freshq.groups g set revision = g.revision + 1 where g.id = owner;
        insert into freshq.journal (queue) values (queue_id);
    else
        ids := array[only_partition];
        insert into freshq.journal (groups, cursors) values (array[owner], ids);
    end if;
    insert into freshq.cursors (group_id, partition, generation, version, position, lease, lease_end, until, consumed)
    select owner, u.id, 0, 0, 0, 0, 0, 'epoch', 0 from unnest(ids) u(id)
    where (select c.version from freshq.cursor(owner, u.id) c) is null;
    update freshq.cursors c
    set version = c.version + 1, generation = (c.version + 1) / 32, lease = 0, lease_end = 0, until = 'epoch',
        trouble = null,
        position = coalesce((select freshq.offset_at(h, coalesce(moment, 'infinity')) from freshq.head(u.id) h), 0)
    from unnest(array_fill(owner, array[cardinality(ids)]), ids) u(group_id, id)
    where c.group_id = any(array[u.group_id]) and c.partition = u.id;
    return cardinality(ids);
end $$;

-- Upkeep steps pass their turn if another broker is at the same one.
create function freshq.my_turn(step text) returns bool language sql as $$
    select pg_try_advisory_xact_lock(hashtextextended('freshq.' || step, 0))
$$;

-- Locks heads in the order of their ids, whatever generation they reach meanwhile.
create function freshq.lock_heads(ids int8[]) returns void language plpgsql as $$
begin
    perform from (select id from unnest(ids) id order by id) u,
        lateral (select from freshq.heads h where h.partition = u.id order by h.generation desc limit 1 for update) h;
end $$;

-- One step of retention: up to 200 segments from each of the next 100 partitions, oldest first.
-- Returns where to go on, or nulls at the end. Heads are locked last, and only for the commit.
create function freshq.expire(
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
            select coalesce(min(freshq.position(d.head, c.position, g.start_at)), 0) as upto
            from freshq.groups g left join freshq.cursor(g.id, d.partition) c on true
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

    perform freshq.lock_heads(ids);
    update freshq.heads h set low = u.upto, empty = h.next = u.upto, since = coalesce((
        select s.at from freshq.segments s where s.partition = u.id and s.next > u.upto order by s.next limit 1), now())
    from unnest(ids, cuts) u(id, upto)
    where h.partition = any(array[u.id]) and h.generation = (select n.generation from freshq.head(u.id) n);
    insert into freshq.journal (partitions) values (ids);
end $$;

-- Removes up to 500 partitions that have long been empty, unless a dead letter or a hash needs them.
create function freshq.remove_idle_partitions(idle interval) returns int8 language plpgsql as $$
declare
    ids int8[];
    queue_ids int4[];
begin
    if not freshq.my_turn('retention') then return 0; end if;
    select array_agg(h.partition), array_agg(h.queue) into ids, queue_ids from (
        select h.* from freshq.queues q, lateral (
            select h.partition, h.queue from freshq.heads h
            where h.queue = q.id and h.empty and h.since < now() - idle
                and (select 1 from freshq.dead_letters d where d.partition = h.partition limit 1) is null
                and (select 1 from freshq.spent_hashes s where s.partition = h.partition limit 1) is null
            order by h.since limit 500 for update skip locked) h
        limit 500) h;
    if ids is null then return 0; end if;
    delete from freshq.heads h where h.partition = any(ids);
    delete from freshq.partitions p where p.id = any(ids);
    delete from freshq.cursors c using unnest(ids, queue_ids) u(id, queue),
        lateral (select g.id from freshq.groups g where g.queue = u.queue offset 0) g
    where c.group_id = any(array[g.id]) and c.partition = u.id;
    insert into freshq.tallies (queue, partitions) select queue, -count(*) from unnest(queue_ids) queue group by queue;
    return cardinality(ids);
end $$;

create function freshq.purge_hashes() returns int8 language plpgsql as $$
declare
    purged int8;
begin
    if not freshq.my_turn('hashes') then return 0; end if;
    delete from freshq.spent_hashes s where s.ctid = any(array(
        select s.ctid from freshq.spent_hashes s where s.expires_at < now() order by s.expires_at limit 5000));
    get diagnostics purged = row_count;
    return purged;
end $$;

-- Returns how many rows it removed.
create function freshq.empty_trash() returns int8 language plpgsql as $$
declare
    ids int8[] := array(select t.partition from freshq.trash t order by t.partition limit 1000);
    removed int8;
begin
    if cardinality(ids) = 0 or not freshq.my_turn('trash') then return 0; end if;
    delete from freshq.segments s where s.ctid = any(array(
        select s.ctid from freshq.segments s where s.partition = any(ids) limit 2000));
    get diagnostics removed = row_count;
    if removed = 2000 then return removed; end if;
    delete from freshq.trash t where t.partition = any(ids);
    return removed + cardinality(ids);
end $$;

-- Deletes up to 5000 old rows past the xid `after`, and returns the last one's. Starting there next
-- time skips the deleted rows, which an old snapshot may keep in the index.
create function freshq.trim_journal(keep interval, after text) returns text language plpgsql as $$
declare
    last xid8;
begin
    if (select j.at from freshq.journal j where j.xid > after::xid8 order by j.xid limit 1) >= now() - keep
        or not freshq.my_turn('journal')
    then return null; end if;
    with gone as (
        delete from freshq.journal j where j.at < now() - keep and j.ctid = any(array(
            select j.ctid from freshq.journal j where j.xid > after::xid8 order by j.xid limit 5000))
        returning j.xid)
    select xid into last from gone order by xid desc limit 1;
    return last::text;
end $$;

-- Plans are made once for each connection, perhaps on empty tables, and must stay index probes.
do $$
declare
    routine regprocedure;
begin
    for routine in
        select p.oid from pg_proc p where p.pronamespace = 'freshq'::regnamespace and p.proname in (
            'open_partitions', 'read_hashes', 'write', 'create_cursors', 'read_segments', 'transact', 'tracks',
            'partition_tracks', 'backlog', 'changes', 'delete_queue', 'delete_groups', 'seek', 'expire',
            'remove_idle_partitions', 'purge_hashes', 'empty_trash', 'trim_journal', 'offset_at')
    loop
        execute format('alter function %s set plan_cache_mode = force_generic_plan set jit = off
            set enable_seqscan = off set enable_bitmapscan = off set lock_timeout = ''5s''', routine);
        -- Each setting costs time on each call, and the joins of freshq.write can only be nested loops.
        if routine::text !~ '\mwrite\(' then
            execute format('alter function %s set enable_hashjoin = off set enable_mergejoin = off', routine);
        end if;
    end loop;
end $$;

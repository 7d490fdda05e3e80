-- What tells why a group is late. No delivery depends on any of it.

-- Applications wait behind this lock, so it gives up soon, and the migration is tried again.
set local lock_timeout = '200ms';
alter table freshq.staged add staged_at timestamptz;
alter table freshq.staged alter staged_at set default clock_timestamp(), alter staged_at set statistics 2;

-- The last error of each message that has failed in a group. Brokers write it shortly after the ack.
create table freshq.failures (
    partition int8 not null,
    failed_at timestamptz not null,
    queue int4 not null,
    count int4 not null,
    -- Whether the last one made a dead letter.
    is_final bool not null,
    hash bytea not null,
    group_name text not null,
    -- UTF-8, but it may hold a NUL.
    error bytea not null,
    primary key (partition, hash, group_name)
);
create index on freshq.failures (failed_at);

-- Runs of offsets that hold dead letters which were replayed for one group. They are no backlog of the others.
create table freshq.replays (
    partition int8 not null,
    first int8 not null,
    next int8 not null,
    group_name text not null,
    primary key (partition, next)
);

-- Mostly there are none, and a statement that has asked this once need not look for each partition.
create function freshq.has_replays() returns bool language plpgsql stable as $$
begin
    return exists (select from freshq.replays);
end $$;

-- The first and the next offset of each run that ends after `place`, and is not for the group `reader`.
create function freshq.replays_for_others(reader int4, partition_id int8, place int8)
returns int8[] language plpgsql stable set enable_seqscan = off as $$
begin
    return (
        select array_agg(bound order by run.next, bound)
        from freshq.replays run, unnest(array[run.first, run.next]) bound
        where run.partition = partition_id and run.next > place
            and run.group_name <> (select g.name from freshq.groups g where g.id = reader));
end $$;

-- How many of the messages from `place` on the group `reader` will never be given.
create function freshq.count_not_for(reader int4, partition_id int8, place int8)
returns int8 language plpgsql stable set enable_seqscan = off as $$
begin
    return (select count(*) from freshq.cancelled mark where mark.partition = partition_id and mark."offset" >= place) + (
        select coalesce(sum(run.next - greatest(run.first, place)), 0) from freshq.replays run
        where run.partition = partition_id and run.next > place
            and run.group_name <> (select g.name from freshq.groups g where g.id = reader));
end $$;

-- When the first message after `place` was created that is not a replay for another group than `reader`.
create function freshq.next_created_at(reader int4, partition_id int8, place int8)
returns timestamptz language plpgsql stable set enable_seqscan = off as $$
declare
    bounds int8[] := coalesce(freshq.replays_for_others(reader, partition_id, place + 1), '{}');
    wanted int8 := place + 1;
begin
    for run in 1..cardinality(bounds) by 2 loop
        exit when bounds[run] > wanted;
        wanted := bounds[run + 1];
    end loop;
    return (select s.at from freshq.segments s where s.partition = partition_id and s.next > wanted order by s.next limit 1);
end $$;

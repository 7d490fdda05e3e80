-- Follows a commit, as `written`, and notes the runs of replayed dead letters that it has appended. Each run is given by
-- the ordinal of its append, its partition and group, and how far from the segment's end it begins and ends.
insert into freshq.replays (partition, first, next, group_name)
select run.partition, segment.next - run.first_from_end, segment.next - run.next_from_end, run.group_name
from written,
    unnest(written.appended, written.nexts) segment(ordinal, next)
    join unnest({runs}) run(ordinal, partition, group_name, first_from_end, next_from_end) using (ordinal)

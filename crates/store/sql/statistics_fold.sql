-- Moves the tallies of recent commits into the totals of their queues.
with folded as (
    delete from freshq.tallies where (select freshq.my_turn('statistics')) returning *
)
insert into freshq.totals as t (queue, messages, segments, bytes, partitions)
select queue, sum(messages), sum(segments), sum(bytes), sum(partitions) from folded
where queue in (select id from freshq.queues) group by queue
on conflict (queue) do update set
    messages = t.messages + excluded.messages, segments = t.segments + excluded.segments,
    bytes = t.bytes + excluded.bytes, partitions = t.partitions + excluded.partitions

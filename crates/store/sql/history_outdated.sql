-- The queues whose size is not that of their last row in the history.
select total.queue from freshq.totals total
where freshq.disk_bytes(total.queue, total.bytes, total.segments, total.partitions) <> coalesce((
    select h.retained_bytes from freshq.history h where h.queue = total.queue order by h.at desc limit 1), 0)

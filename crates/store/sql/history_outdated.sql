-- The queues whose size is not that of their last row in the history.
select total.queue from freshq.totals total
where total.bytes <> coalesce((
    select h.retained_bytes from freshq.history h where h.queue = total.queue order by h.at desc limit 1), 0)

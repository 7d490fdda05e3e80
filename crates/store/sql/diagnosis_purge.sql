-- Deletes some failures that are older than $1 seconds, and some notes of replays whose messages have been deleted. Says
-- whether there were any.
with failures as (
    delete from freshq.failures where ctid = any(array(
        select ctid from freshq.failures where failed_at < now() - make_interval(secs => $1) order by failed_at limit 5000))
    returning 1
), replays as (
    delete from freshq.replays where ctid = any(array(
        select run.ctid from freshq.replays run left join freshq.head(run.partition) head on true
        where head.low is null or head.low >= run.next limit 5000))
    returning 1
)
select exists (table failures) or exists (table replays)

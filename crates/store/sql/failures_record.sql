-- Notes that the messages with the hashes $2 in the partitions $1 have failed $5 more times in the groups $3 of the queues
-- $4, last with the errors $6 at the times $8. $7 says whether that made a dead letter.
insert into freshq.failures as known (partition, hash, group_name, queue, count, error, is_final, failed_at)
select * from unnest($1, $2, $3, $4, $5, $6, $7, $8) order by 1, 2, 3
on conflict (partition, hash, group_name) do update
set count = least(known.count::int8 + excluded.count, 2147483647), error = excluded.error, is_final = excluded.is_final,
    failed_at = excluded.failed_at

with expired as (
    delete from freshq.history where ctid = any(array(
        select ctid from freshq.history where at < now() - make_interval(secs => $4) order by at limit 10000))
)
insert into freshq.history (queue, at, retained_bytes, groups)
select u.queue, date_bin(make_interval(secs => $3), now(), 'epoch'), coalesce(t.bytes, 0), u.groups
from unnest($1, $2) u(queue, groups) left join freshq.totals t on t.queue = u.queue
on conflict do nothing

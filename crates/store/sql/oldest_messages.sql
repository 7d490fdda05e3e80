-- When the oldest message of each of the queues $1 was created, if it has any.
select wanted.queue, oldest.since
from unnest($1) wanted(queue), lateral (
    select head.since from freshq.heads head where head.queue = wanted.queue and not head.empty
    order by head.since limit 1) oldest

-- Retention's index of heads ends in `partition`, so the planner could look for one partition by reading all of it. It
-- did when there were very few heads, as with one queue of jobs. Under an old snapshot, each append then met every
-- dead row. The condition holds for every head, but only a statement that names a queue can use an index that has it.

-- Running brokers wait behind this lock, so it gives up soon, and the migration is tried again.
set local lock_timeout = '200ms';
lock table freshq.heads in access exclusive mode;

drop index freshq.heads_by_age;
create index heads_by_age on freshq.heads (queue, empty, since, partition) where queue is not null;

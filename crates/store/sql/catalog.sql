-- The queues with ids in $1, or all, each with its groups.
select q.*, coalesce((select json_agg(g) from freshq.groups g where g.queue = q.id), '[]') as groups
from freshq.queues q where $1 is null or q.id = any($1)

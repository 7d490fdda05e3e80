-- The queues with the ids $1, or all if that is null, each with its groups.
select to_json(q) as queue, coalesce((select json_agg(g) from freshq.groups g where g.queue = q.id), '[]') as groups
from freshq.queues q where $1 is null or q.id = any($1)

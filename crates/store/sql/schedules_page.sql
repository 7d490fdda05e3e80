-- Up to $5 schedules of tenant $1 after the name $2, and about 4 MiB: only the one named $3, and only those
-- of the queue $4, unless these are null.
with page as (
    select * from freshq.schedules
    where tenant = $1 and name > $2 and ($3 is null or name = $3) and ($4 is null or queue = $4)
    order by name limit $5 + 1
), running as (
    select *, row_number() over in_order as place, lead(true, 1, false) over in_order as has_more,
        sum(octet_length(payload)) over in_order - octet_length(payload) as bytes_before
    from page window in_order as (order by name)
)
select * from running where place <= $5 and bytes_before < 4 << 20 order by name

-- The mode and start that the group $2 of tenant $1 has for the selector $3. If it has none yet, they
-- become $4 and $5, where a null start is now.
with stored as (
    select mode, start_at from freshq.discoveries
    where tenant = $1 and group_name = $2 and selector = sha256(convert_to($3, 'UTF8'))
), created as (
    insert into freshq.discoveries as discovery (tenant, group_name, selector, mode, start_at)
    select $1, $2, sha256(convert_to($3, 'UTF8')), $4, coalesce($5, clock_timestamp())
    where not exists (select from stored)
    -- This changes nothing, but returns the row of whoever was quicker.
    on conflict (tenant, group_name, selector) do update set mode = discovery.mode
    returning mode, start_at
)
select to_json(mode) as mode, start_at from (table stored union all table created) either

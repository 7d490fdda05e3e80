insert into freshq.discoveries as d (tenant, group_name, selector, mode, start_at)
values ($1, $2, sha256(convert_to($3, 'UTF8')), $4, coalesce($5, clock_timestamp()))
on conflict (tenant, group_name, selector) do update set mode = d.mode
returning mode, start_at

-- Deletes some ids and some owners of ids whose window has ended. Says whether there were any.
with owners as (
    delete from freshq.id_owners where ctid = any(array(
        select ctid from freshq.id_owners where expires_at < now() order by expires_at limit 5000 for update skip locked))
    returning 1
)
select freshq.purge_hashes() > 0 or exists (table owners)

-- The offset of the newest message in partition $1 whose transaction id has the hash $2.
select next - count + (position($2 in hashes) - 1) / 16 from freshq.segments
where partition = $1 and position($2 in hashes) % 16 = 1 order by next desc limit 1

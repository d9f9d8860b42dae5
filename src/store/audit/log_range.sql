-- The entries from $2 to before $3, ending with the one that brings their bytes to $4.
select seq, at, entry
from (
    select seq, at, entry, sum(octet_length(entry)) over (order by seq rows unbounded preceding) as bytes
    from log
    where tenant = $1 and seq >= $2 and seq < $3
) as entries
where bytes - octet_length(entry) < $4
order by seq

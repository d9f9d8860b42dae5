-- The entries at the positions $2, in that order, ending with the one that brings their bytes to $3.
select seq, at, entry
from (
    select place, log.*, sum(octet_length(entry)) over (order by place rows unbounded preceding) as bytes
    from unnest($2::bigint[]) with ordinality as picks (seq, place),
        lateral (select seq, at, entry from log where tenant = $1 and seq = picks.seq offset 0) as log
) as entries
where bytes - octet_length(entry) < $3
order by place

-- The value of each of the keys $2, or null, in that order, ending with the one that brings their bytes to $3.
select value
from (
    select place, value, sum(octet_length(value)) over (order by place rows unbounded preceding) as bytes
    from unnest($2::text[]) with ordinality as picks (key, place)
    left join lateral (select value from state where tenant = $1 and key = picks.key offset 0) as state on true
) as found
where coalesce(bytes, 0) - coalesce(octet_length(value), 0) < $3
order by place

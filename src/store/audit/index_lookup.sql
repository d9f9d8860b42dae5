-- For each of the slots $2, as many rows as $3 allows it, of the segments that overlap the positions from $5 to before
-- $6: the latest if $7, else the earliest. No such segment starts before its place in $4.
select place, found.*
from unnest($2::bigint[], $3::bigint[], $4::bigint[]) with ordinality as slots (slot, most, floor, place),
    lateral (
        (
            select first, until, postings from log_index
            where not $7 and tenant = $1 and slot = slots.slot and first >= floor and until > $5 and first < $6
            order by slot, first limit most
        )
        union all
        (
            select first, until, postings from log_index
            where $7 and tenant = $1 and slot = slots.slot and first >= floor and until > $5 and first < $6
            order by slot desc, first desc limit most
        )
    ) as found

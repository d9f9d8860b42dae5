-- Continues rows_load.sql with the rows that scans meet. `part` counts the scans from 1, and `number` is a row's time.
--
-- A lot picks an eighth of a queue by hash. Every lot moves on to the next eighth four times a second.
union all
select
    scan.number::integer, due, key, version, amount, address, octet_length(value),
    case when octet_length(value) <= $4 then value end
from unnest($5::text[], $6::bigint[], $7::text[], $8::boolean[], $9::bigint[], $10::integer[]) with ordinality
    scan (queue, after_due, after_key, only_due, most, lot, number)
cross join lateral (
    select due, key, version, amount, ctid as address, value from state
    where tenant = $1 and queue = scan.queue and (due, key) > (scan.after_due, scan.after_key)
        and due <= case when scan.only_due then (select now from clock) else 9223372036854775807 end
        and (scan.lot is null or (hashtext(key)::bigint + scan.lot + (select now from clock) / 250000) & 7 = 0)
    order by due, key
    limit scan.most
) met

-- The tenant's stamp, the clock, the rows named and the rows that scans meet, all from one snapshot.
--
-- `part` is -1 for the tenant, where `number` is the clock and `amount` the epoch; 0 for a named row, where `number` is
-- its place in the list; and from 1 up for each scan, where `number` is the row's time.
with head as materialized (
    select version, epoch, (extract(epoch from greatest(clock_timestamp(), committed_at)) * 1000000)::bigint as now
    from (select) always left join tenants on name = $1
)
select -1 as part, now as number, null::text as key, version, epoch as amount, null::integer as size, null::bytea as value
from head
union all
select
    0, wanted.number, null::text, version, amount, octet_length(value),
    case when octet_length(value) <= $4 or wanted.key = any ($3) then value end
from unnest($2::text[]) with ordinality wanted (key, number)
cross join lateral (select version, amount, value from state where tenant = $1 and key = wanted.key limit 1) stored
union all
select
    scan.number::integer, due, key, version, amount, octet_length(value),
    case when octet_length(value) <= $4 then value end
from unnest($5::text[], $6::bigint[], $7::text[], $8::boolean[], $9::bigint[]) with ordinality
    scan (queue, after_due, after_key, only_due, most, number)
cross join lateral (
    select due, key, version, amount, value from state
    where tenant = $1 and queue = scan.queue and (due, key) > (scan.after_due, scan.after_key)
        and due <= case when scan.only_due then (select now from head) else 9223372036854775807 end
    order by due, key
    limit scan.most
) met

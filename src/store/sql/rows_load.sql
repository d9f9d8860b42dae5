-- The tenant's stamp, the clock and the rows named, all from one snapshot.
--
-- `part` is -1 for the tenant, where `number` is the clock and `amount` the epoch, and 0 for a named row, where `number`
-- is its place in the list. A standby's state may be old, so it gives no row for the tenant.
with clock as materialized (
    select version, epoch, (extract(epoch from greatest(clock_timestamp(), committed_at)) * 1000000)::bigint as now
    from (select where not pg_is_in_recovery()) on_primary left join tenants on name = $1
)
select
    -1 as part, now as number, null::text as key, version, epoch as amount, null::tid as address, null::integer as size,
    null::bytea as value
from clock
union all
select
    0, wanted.number, null::text, version, amount, address, octet_length(value),
    case when octet_length(value) <= $4 or wanted.key = any ($3) then value end
from unnest($2::text[]) with ordinality wanted (key, number)
cross join lateral (
    select version, amount, ctid as address, value from state where tenant = $1 and key = wanted.key limit 1
) stored

-- One batch's rows, the rows that they refer to, the tenant's version and the clock, all from one snapshot.
-- `part` is -1 for the tenant, 0 for a row, and from 1 up for what each scan met.
with head as materialized (
    select
        (select version from tenants where name = $1) as version,
        (extract(epoch from greatest(clock_timestamp(), (select committed_at from tenants where name = $1)))
            * 1000000)::bigint as now
), scanned as materialized (
    select scan.number::integer as part, met.key, met.due
    from unnest($5::text[], $6::bigint[], $7::text[], $8::boolean[], $9::bigint[]) with ordinality
        scan (queue, after_due, after_key, only_due, most, number)
    cross join lateral (
        select key, due from state
        where tenant = $1 and queue = scan.queue and (due, key) > (scan.after_due, scan.after_key)
            and due <= case when scan.only_due then (select now from head) else 9223372036854775807 end
        order by due, key
        limit scan.most
    ) met
), named as materialized (
    select wanted.key, stored.*
    from (select unnest($2::text[]) collate "C" union all select key from scanned) wanted (key)
    left join lateral (
        select version, amount, value, refs from state where tenant = $1 and key = wanted.key limit 1
    ) stored on true
), referred as (
    select wanted.key, stored.*
    from (select string_to_table(refs, E'\n') from named except select key from named) wanted (key)
    left join lateral (
        select version, amount, value, refs from state where tenant = $1 and key = wanted.key limit 1
    ) stored on true
)
select -1 as part, '' collate "C" as key, version, now as amount, null::integer as size, null::bytea as value from head
union all
select part, key, null, due, null, null from scanned
union all
select 0, key, version, amount, octet_length(value), case when octet_length(value) <= $4 or key = any ($3) then value end
from (select * from named union all select * from referred) found

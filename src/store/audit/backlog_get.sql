-- What waits, over all tenants: the rows in outboxes, with the first row of each outbox; the attempts of unknown
-- outcome; the entries that are not sealed, and the age of the oldest; and the clock. $1 starts an outbox's name, and
-- '0' follows its last character, '/'. A count stops at 10,000 for one queue.
with recursive outboxes as (
    select name as tenant, $1::text collate "C" as queue, null::bytea as value from tenants
    union all
    select next.* from outboxes cross join lateral (
        select tenant, queue, value from state
        where tenant = outboxes.tenant and queue > outboxes.queue and queue < rtrim($1, '/') || '0'
        order by queue, due
        limit 1
    ) next
)
select
    (
        select count(*) from outboxes,
            lateral (select from state where tenant = outboxes.tenant and queue = outboxes.queue limit 10000) waiting
    ),
    array(select value from outboxes where value is not null),
    (select count(*) from tenants, lateral (select from state where tenant = name and queue = $2 limit 10000) unknown),
    coalesce(sum(log_size - coalesce(size, 0)), 0)::bigint,
    coalesce(extract(epoch from clock_timestamp() - min(
        (select at from log where log.tenant = name and seq = coalesce(size, 0))
    )), 0)::float8,
    (extract(epoch from clock_timestamp()) * 1000000)::bigint
from tenants left join log_heads on tenant = name

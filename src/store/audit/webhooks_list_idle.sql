-- One probe of the queue's index for each tenant.
select tenants.name, idle.value, tenants.log_size
from tenants cross join lateral (
    select value from state
    where tenant = tenants.name and queue = $1
        and due <= (1000000 * extract(epoch from greatest(statement_timestamp(), tenants.committed_at)))::bigint
    offset 0
) idle

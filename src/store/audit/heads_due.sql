-- The tenants with new entries or without a signature of each of the keys $1. One that any replica sealed within the
-- last $2 seconds can wait, so that more replicas don't mean more and smaller seals.
with added as (
    insert into log_heads (tenant)
    select name from tenants where not exists (select from log_heads where tenant = name)
    on conflict do nothing
)
select name
from tenants left join log_heads on tenant = name
where tenant is null
    or ((log_size > size or not signers @> $1) and sealed_at not between now() - $2 * interval '1 second' and now())

-- Every tenant, and those of its queues whose names start with $1, which ends in '/'. '0' follows '/'.
select name, array(
    select distinct queue from state where tenant = name and queue >= $1 and queue < rtrim($1, '/') || '0'
)
from tenants
order by name

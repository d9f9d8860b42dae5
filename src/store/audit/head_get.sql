select coalesce(checkpoint, ''), coalesce(size, 0), log_size
from tenants left join log_heads on tenant = name
where name = $1

select checkpoint, size, (select log_size from tenants where name = $1)
from log_heads
where tenant = $1
for update skip locked

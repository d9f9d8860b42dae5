select name, log_size from tenants where name = any($1)

-- A backend that holds a tenant's lock while it waits for its client belongs to a gate that has frozen.
select count(pg_terminate_backend(pid))
from pg_locks join pg_stat_activity using (pid)
where locktype = 'advisory' and granted and datname = current_database()
    and (classid::bigint << 32 | objid::bigint) = hashtextextended('finalgate/' || $1, 0)
    and wait_event_type = 'Client' and xact_start < clock_timestamp() - interval '4 seconds'

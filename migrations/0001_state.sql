-- One row for each tenant, rewritten by each of its commits.
create table tenants (
    name text collate "C" primary key,
    -- The version that the latest commit gave its rows. While it stands, nothing has changed.
    version bigint not null,
    log_size bigint not null,
    committed_at timestamptz not null
) with (fillfactor = 10);

-- Every record that rules read. The key is KIND/NAME, and the kind gives the proto message in `value`.
create table state (
    -- Random for each commit, so that neither a deleted key nor a restored backup can repeat one.
    version bigint not null,
    -- A budget's counter. It is moved by addition and has no version, so concurrent charges don't conflict.
    amount bigint,
    -- With `queue`: the row's place in a line that is read in order. Microseconds since the Unix epoch.
    due bigint,
    tenant text collate "C" not null,
    key text collate "C" not null,
    queue text collate "C",
    -- Keys, a line each, that are loaded along with this row. A hint: a key that it lacks costs another load.
    refs text collate "C",
    value bytea not null,
    constraint state_key primary key (tenant, key),
    constraint state_queue_has_due check ((queue is null) = (due is null))
) with (fillfactor = 70);

create index state_queue on state (tenant, queue, due, key) where queue is not null;

-- Each tenant's history, numbered from 0 with no gap. `at` never goes back.
create table log (
    seq bigint not null,
    at timestamptz not null,
    tenant text collate "C" not null,
    -- A finalgate.v1.LogEntry.
    entry bytea not null,
    constraint log_order primary key (tenant, seq)
);

-- Each attempt with the bytes that it is given, for people who look into the database.
create view outbox as
select
    attempt.tenant,
    split_part(attempt.key, '/', 2) as intent_id,
    split_part(attempt.key, '/', 3)::integer as attempt,
    attempt.queue,
    arguments.value as arguments
from state attempt
left join state arguments
    on arguments.tenant = attempt.tenant and arguments.key = 'arguments/' || split_part(attempt.key, '/', 2)
where attempt.key like 'attempt/%';

-- One row for each tenant, rewritten by each of its commits.
create table tenants (
    name text collate "C" primary key,
    -- The version that the latest commit gave its rows. While it stands, nothing has changed.
    version bigint not null,
    -- The version of the latest commit that changed configuration, an identity, a run or a fact. Gates remember those
    -- rows while it stands, so whoever edits one by hand must change this too.
    epoch bigint not null,
    log_size bigint not null,
    committed_at timestamptz not null
) with (fillfactor = 10);

-- Every record that rules read. The key is KIND/NAME, and the kind gives the proto message in `value`.
create table state (
    -- Random for each commit, so that neither a deleted key nor a restored backup can repeat one.
    version bigint not null,
    -- A budget's counter. It is moved by addition and its version is not guarded, so concurrent charges don't conflict.
    amount bigint,
    -- With `queue`: the row's place in a line that is read in order. Microseconds since the Unix epoch.
    due bigint,
    tenant text collate "C" not null,
    key text collate "C" not null,
    queue text collate "C",
    value bytea not null,
    constraint state_key primary key (tenant, key),
    constraint state_queue_has_due check ((queue is null) = (due is null))
    -- Neighbouring intents are rewritten in one commit. With room on their page, that touches no index.
) with (fillfactor = 60);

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

-- No plan depends on these, and sampling them is most of the cost of ANALYZE.
alter table state alter value set statistics 0, alter key set statistics 0;
alter table log alter entry set statistics 0;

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

-- Commits one batch. `landing` is 0 if a guard failed and nothing was written. Otherwise it is 1 if the batch directly
-- followed the state that it was decided on, 2 if others came between, and 3 if they also began a new epoch.
-- With no `read_keys`, only 0 and 1 are possible. The first `standing_reads` of them can change only with the epoch.
-- The entries are logged from `first_seq` on, at `now`.
--
-- The tenant's lock comes first, in a statement of its own. At READ COMMITTED each later statement of a volatile
-- function takes a new snapshot, so the guards see whatever committed during the wait. No rule is restated here.
create function commit_batch(
    the_tenant text, base_version bigint, base_epoch bigint, new_version bigint, new_epoch boolean, deadline bigint,
    read_keys text[], read_versions bigint[], standing_reads integer,
    counter_keys text[], counter_lows bigint[], counter_highs bigint[],
    insert_keys text[], insert_values bytea[], insert_amounts bigint[], insert_queues text[], insert_dues bigint[],
    update_keys text[], update_values bytea[], update_deltas bigint[], update_queues text[], update_dues bigint[],
    update_addresses tid[], delete_keys text[], entries bytea[],
    out landing integer, out first_seq bigint, out now timestamptz
) language plpgsql volatile as $$
declare
    head tenants;
    unchanged integer;
    updated bigint;
    too_late timestamptz := timestamptz 'epoch' + deadline * interval '1 microsecond';
begin
    if current_setting('transaction_isolation') <> 'read committed' then
        raise exception 'commit_batch needs READ COMMITTED';
    end if;
    perform pg_advisory_xact_lock(hashtextextended('finalgate/' || the_tenant, 0));

    select * into head from tenants where name = the_tenant;
    now := greatest(clock_timestamp(), head.committed_at);
    first_seq := coalesce(head.log_size, 0);
    landing := case
        when now >= too_late then 0
        when coalesce(head.epoch, 0) <> base_epoch then 3
        when coalesce(head.version, 0) <> base_version then 2
        else 1
    end;
    if landing > 1 then
        unchanged := case landing when 2 then standing_reads else 0 end;
        if read_keys is null or exists (
            select from unnest(read_keys[unchanged + 1:], read_versions[unchanged + 1:]) guard (key, version)
            where guard.version is distinct from
                (select version from state where tenant = the_tenant and key = guard.key)
        ) or exists (
            select from unnest(counter_keys, counter_lows, counter_highs) guard (key, low, high)
            left join lateral (
                select amount from state where tenant = the_tenant and key = guard.key limit 1
            ) stored on true
            where coalesce(stored.amount, 0) not between low and high
        ) then
            landing := 0;
        end if;
    end if;
    if landing = 0 then
        return;
    end if;

    if head.name is null then
        insert into tenants (name, version, epoch, log_size, committed_at) values (the_tenant, 0, 0, 0, now);
    end if;
    update tenants
    set version = new_version, epoch = case when new_epoch then new_version else epoch end,
        log_size = log_size + cardinality(entries), committed_at = now
    where name = the_tenant;

    -- Arrays are unnested in the select list, which streams them, and not in FROM, which copies them first.
    insert into log (tenant, at, seq, entry)
    select the_tenant, now, generate_series(first_seq, first_seq + cardinality(entries) - 1), unnest(entries);

    -- Rows are found one by one and then changed by address, which leaves the planner no way to scan the tenant.
    if cardinality(delete_keys) > 0 then
        delete from state where ctid = any (array(
            select (select ctid from state where tenant = the_tenant and key = gone) from unnest(delete_keys) gone
        ));
    end if;

    if cardinality(update_keys) > 0 then
        update state
        set version = new_version, value = new.value, queue = new.queue, due = new.due,
            amount = new.delta + least(amount, 9223372036854775807 - greatest(new.delta, 0))
        from (
            select coalesce(loaded_at, (select ctid from state where tenant = the_tenant and key = given.key)) as address, *
            from (
                select
                    unnest(update_keys), unnest(update_values), unnest(update_deltas), unnest(update_queues),
                    unnest(update_dues), unnest(update_addresses)
            ) given (key, value, delta, queue, due, loaded_at)
            offset 0
        ) new
        where state.ctid = new.address and (state.tenant = the_tenant and state.key = new.key) is true;
        get diagnostics updated = row_count;
        -- No guard notices that VACUUM FULL has moved a row, or that an old counter has been swept.
        if updated <> cardinality(update_keys) then
            raise serialization_failure using message = 'a row has moved or gone since it was loaded';
        end if;
    end if;

    if cardinality(insert_keys) > 0 then
        insert into state (tenant, version, key, value, amount, queue, due)
        select
            the_tenant, new_version, unnest(insert_keys), unnest(insert_values), unnest(insert_amounts),
            unnest(insert_queues), unnest(insert_dues);
    end if;

    -- The writes can wait too, for a lock on a table.
    if clock_timestamp() >= too_late then
        raise serialization_failure using message = 'the deadline passed during the commit';
    end if;
end
$$;

-- The sealer's tables. All three are derived from `log`, and written in one transaction, off the path of a decision.

-- Each tenant's latest checkpoint.
create table log_heads (
    tenant text collate "C" primary key,
    size bigint not null default 0,
    sealed_at timestamptz not null default '-infinity',
    -- A signed note. Empty before the first seal.
    checkpoint text not null default '',
    -- The public keys that signed it, so that a new key is noticed while the log is idle.
    signers bytea[] not null default '{}',
    -- How many steps of merging the index's largest segments are done.
    merged bigint not null default 0
) with (fillfactor = 20);

-- The Merkle tree: the hashes at every eighth height, 256 to a row.
create table log_tiles (
    index bigint not null,
    level integer not null,
    tenant text collate "C" not null,
    hashes bytea not null,
    constraint log_tiles_place primary key (tenant, level, index)
);

-- Which entries of the segment from `first` to before `until` have the terms that hash to `slot`.
create table log_index (
    slot bigint not null,
    first bigint not null,
    until bigint not null,
    tenant text collate "C" not null,
    postings bytea not null,
    constraint log_index_slot primary key (tenant, slot, first)
) with (toast_tuple_target = 8160);

-- For merging. Every row meets the condition: it keeps the planner from choosing this index for a lookup by slot, which
-- it does when the table has no statistics yet.
create index log_index_segment on log_index (tenant, until) where until > first;

-- Hashes don't compress, and trying costs the sealer more than all its other work.
alter table log_tiles alter hashes set storage external;
alter table log_index alter postings set storage external;

-- Refuses the mistakes of every role, a superuser's too. An insert fires nothing.
create function refuse_to_rewrite_log() returns trigger language plpgsql as $$
begin
    raise insufficient_privilege using message = 'the log is only appended to';
end
$$;

create trigger log_is_append_only before update or delete or truncate on log
for each statement execute function refuse_to_rewrite_log();

-- Gives a role what `finalgate serve` needs. Unlike the owner, that role can't lift the trigger above.
create procedure grant_gate(gate regrole) language plpgsql as $$
begin
    if pg_has_role(gate, (select relowner from pg_class where oid = 'log'::regclass), 'member')
        or pg_has_role(gate, (select datdba from pg_database where datname = current_database()), 'member')
        or (select rolcreaterole from pg_roles where oid = gate)
    then
        raise invalid_grant_operation using message = format('%s has, or can take, the powers of an owner', gate);
    end if;
    execute format('grant usage on schema %I to %s', current_schema(), gate);
    execute format('revoke all on log from %s', gate);
    execute format('grant select, insert on log to %s', gate);
    execute format('grant select, insert, update on tenants, log_heads, log_tiles to %s', gate);
    execute format('grant select, insert, update, delete on state, log_index to %s', gate);
    execute format('grant select on outbox, _sqlx_migrations to %s', gate);
end
$$;

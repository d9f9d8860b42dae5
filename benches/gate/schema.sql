-- The tables of a gate written by hand, with one transaction for each call.
create table principals (id int primary key, active bool not null, team int not null, region int not null);
create table runs (id int primary key, requester int not null, active bool not null);
create table facts (resource int primary key, revision int not null, region int not null, locked bool not null);
create table budgets (id int primary key, used bigint not null, cap bigint not null) with (fillfactor = 50);
create table intents (
    id bigint primary key,
    run int not null,
    tool int not null,
    resource int not null,
    revision int not null,
    amount int not null,
    digest bytea not null,
    arguments text not null,
    receipt_expires_at timestamptz not null,
    receipt_consumed_at timestamptz
) with (fillfactor = 70);
create table outbox (intent bigint primary key, lease_until timestamptz not null);
create table decisions (
    id bigint generated always as identity primary key,
    intent bigint not null,
    at timestamptz not null,
    record jsonb not null
);

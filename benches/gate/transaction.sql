-- One call. `\gset` fails unless its statement gives one row, which it does only for an allow.
\set turn :turn + 1
\set id :first + :turn * :clients + :client_id
begin;
select i.run, i.revision
from intents i
join runs r on r.id = i.run and r.active
join principals p on p.id = r.requester and p.active and p.team = i.tool
join facts f on f.resource = i.resource and f.revision = i.revision and f.region = p.region and not f.locked
where i.id = :id and i.amount <= :limit and i.receipt_consumed_at is null and i.receipt_expires_at > clock_timestamp()
for update of i \gset
-- The shared budget is the one contended row, so it is locked last.
with consumed as (
    update intents set receipt_consumed_at = now() where id = :id returning id, digest
), charged as (
    update budgets set used = used + 1 where id = :run and used < cap returning used
), leased as (
    insert into outbox select id, now() + interval '10 minutes' from consumed returning intent
), recorded as (
    insert into decisions (intent, at, record)
    select intent, now(), jsonb_build_object('outcome', 'allow', 'digest', digest, 'revision', :revision::int, 'used', used)
    from consumed, charged, leased
    returning id
)
update budgets set used = used + 1 where id = -1 and used < cap and exists (select from recorded) returning used \gset
commit;

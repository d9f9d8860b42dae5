-- Each queue whose first row is due, found by skipping from the head of one queue to the head of the next.
-- The queues whose names start with $1 are never due and can be many, so they are skipped in one step.
with recursive heads as (
    (select tenant, queue, due from state where queue is not null order by tenant, queue, due limit 1)
    union all
    select next.* from heads cross join lateral (
        select tenant, queue, due from state
        where queue is not null and (tenant, queue) >= (
            heads.tenant, case when starts_with(heads.queue, $1) then $1 || '~' else heads.queue || E'\x01' end
        )
        order by tenant, queue, due
        limit 1
    ) next
)
select tenant, queue from heads
where not starts_with(queue, $1)
    and due <= 1000000 * extract(epoch from greatest(
        clock_timestamp(), (select committed_at from tenants where name = heads.tenant)
    ))

-- Each queue whose first row is due, found by skipping from the head of one queue to the head of the next.
with recursive heads as (
    (select tenant, queue, due from state where queue is not null order by tenant, queue, due limit 1)
    union all
    select next.* from heads cross join lateral (
        select tenant, queue, due from state
        where queue is not null and (tenant, queue) >= (heads.tenant, heads.queue || E'\x01')
        order by tenant, queue, due
        limit 1
    ) next
)
select tenant, queue from heads
where not starts_with(queue, $1)
    and due <= 1000000 * extract(epoch from greatest(
        clock_timestamp(), (select committed_at from tenants where name = heads.tenant)
    ))

-- The sizes of the log and of its sealed part, and for each of the times $2 and $3 the first position committed at or
-- after it. Times never go back, so that is a binary search, and `at` needs no index.
with recursive search (bound, at, low, high) as (
    select bound, timestamptz 'epoch' + micros * interval '1 microsecond', 0::bigint, tenants.log_size
    from tenants, (values (1, $2::bigint), (2, $3::bigint)) as bounds (bound, micros)
    where tenants.name = $1 and micros is not null
    union all
    select
        bound,
        search.at,
        case when probe.early then middle + 1 else low end,
        case when probe.early then high else middle end
    from search,
        lateral (select (low + high) / 2 as middle) as halves,
        lateral (
            select (select log.at from log where tenant = $1 and seq >= middle order by seq limit 1) < search.at as early
            offset 0
        ) as probe
    where low < high
)
select
    coalesce((select log_size from tenants where name = $1), 0),
    coalesce((select size from log_heads where tenant = $1), 0),
    (select low from search where bound = 1 and low = high),
    (select low from search where bound = 2 and low = high)

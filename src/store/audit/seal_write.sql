with tiles as (
    insert into log_tiles (tenant, level, index, hashes)
    select $1, * from unnest($5::integer[], $6::bigint[], $7::bytea[])
    on conflict (tenant, level, index) do update set hashes = excluded.hashes
), postings as (
    insert into log_index (tenant, slot, first, until, postings)
    select $1, * from unnest($8::bigint[], $9::bigint[], $10::bigint[], $11::bytea[])
)
update log_heads set size = $2, checkpoint = $3, signers = $4, sealed_at = clock_timestamp() where tenant = $1

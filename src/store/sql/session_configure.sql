-- Nothing that the gate relies on is left to the server's defaults. Its statements all go by index, and their plans
-- must not depend on how small a table was when they were made.
select
    set_config('default_transaction_isolation', 'read committed', false),
    set_config(
        'synchronous_commit',
        case current_setting('synchronous_commit') when 'remote_apply' then 'remote_apply' else 'on' end,
        false
    ),
    set_config('lock_timeout', '5s', false),
    set_config('statement_timeout', '0', false),
    set_config('plan_cache_mode', 'force_generic_plan', false),
    set_config('enable_seqscan', 'off', false),
    set_config('enable_bitmapscan', 'off', false),
    set_config('max_parallel_workers_per_gather', '0', false),
    set_config('jit', 'off', false),
    set_config('client_min_messages', 'warning', false)

update log_heads set merged = merged + 1 where tenant = $1 and merged < $2 returning merged - 1

delete from log_index where tenant = $1 and slot = any ($2) and first >= $3 and first < $4
returning slot, first, until, postings

delete from log_index where tenant = $1 and first >= $2 returning slot, first, until, postings

delete from log_index
where tenant = $1 and slot >= $2 and slot < $3 and first >= $4 and first < $5 and octet_length(postings) <= $6
returning slot, first, until, postings

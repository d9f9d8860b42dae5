-- $2 is the start of a segment.
delete from log_index where tenant = $1 and until > $2 and until > first returning slot, first, until, postings

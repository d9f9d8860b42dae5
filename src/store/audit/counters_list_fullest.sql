-- '0' follows '/', so the range holds the stem and the keys under it. Run ids sort by time, so the last are the newest.
select key, amount, (count(*) over ())::integer
from (
    select key, amount from state
    where tenant = $1 and key >= $2 and key < $2 || '0'
    order by key desc
    limit 10000
) counters
order by amount desc, key
limit 5

select level, index, hashes
from unnest($2::integer[], $3::bigint[]) as places (level, index),
    lateral (
        select hashes from log_tiles where tenant = $1 and level = places.level and index = places.index offset 0
    ) as tile

-- The only way in which a status changes, so that the lists always agree with the records.
local function move(id, status)
  local old, owner, seq, release = unpack(redis.call('HMGET', K.JOB .. id, 'status', 'owner', 'seq', 'release'))
  for _, scope in ipairs({owner, K.EVERYONE}) do
    local prefix = K.INDEX .. 'jobs:' .. scope .. ':status:'
    if old then redis.call('ZREM', prefix .. old, id) end
    redis.call('ZADD', prefix .. status, seq, id)
  end
  if release then redis.call(get(id, 'finished') and 'SREM' or 'SADD', K.PINNED .. release, id) end
  if old == 'queued' then leave_queue(id, status == 'running') end
  if old == 'running' then redis.call('ZREM', K.LEASES, id) end
  redis.call('HSET', K.JOB .. id, 'status', status)
  notify(K.CHANGES, id)
end

local function enqueue(id, rank)
  move(id, 'queued')
  local score = (rank or get(id, 'rank')) * RANK + redis.call('INCR', K.COUNTER)
  redis.call('ZADD', K.QUEUED, score, id)
  join_line(id, score)
  redis.call('HSETNX', K.JOB .. id, 'queued', now)
  local deadline = get(id, 'deadline')
  if deadline then
    redis.call('ZADD', K.DEADLINES, deadline, id)
  else
    redis.call('ZREM', K.DEADLINES, id)
  end
end

-- If there is an archive, the drain looks at this job or work-up from that time on.
local function to_archive(kind, id, time)
  if args.archived then redis.call('ZADD', K.UNFILED, time, kind .. ':' .. id) end
end

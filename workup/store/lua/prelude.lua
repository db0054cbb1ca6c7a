-- Goes before every script. `args` is its one JSON argument; times are Redis's own, in milliseconds.
local args = cjson.decode(ARGV[1])
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function get(id, field)
  return redis.call('HGET', K.JOB .. id, field)
end

local function write(key, fields)
  for field, value in pairs(fields) do
    redis.call('HSET', key, field, value)
  end
end

-- A notice only spares a wait. An error here, after a script's writes, would leave its work half done.
local function notify(channel, message)
  redis.pcall('PUBLISH', channel, message)
end

local function holds(id, holder)
  return get(id, 'status') == 'running' and get(id, 'holder') == holder
end

-- The only way in which a status changes, so that the lists always agree with the records.
local function move(id, status)
  local old, owner, seq = unpack(redis.call('HMGET', K.JOB .. id, 'status', 'owner', 'seq'))
  for _, scope in ipairs({owner, K.EVERYONE}) do
    local prefix = K.INDEX .. 'jobs:' .. scope .. ':status:'
    if old then redis.call('ZREM', prefix .. old, id) end
    redis.call('ZADD', prefix .. status, seq, id)
  end
  if old == 'queued' then redis.call('ZREM', K.QUEUED, id) end
  if old == 'running' then redis.call('ZREM', K.LEASES, id) end
  redis.call('HSET', K.JOB .. id, 'status', status)
  notify(K.CHANGES, id)
end

-- `rank` is the Celery priority: lower runs first, and equal ranks in order of arrival.
local function enqueue(id, rank)
  move(id, 'queued')
  redis.call('ZADD', K.QUEUED, (rank or get(id, 'rank')) * 2^44 + redis.call('INCR', K.COUNTER), id)
  redis.call('HSETNX', K.JOB .. id, 'queued', now)
  local deadline = get(id, 'deadline')
  if deadline then
    redis.call('ZADD', K.DEADLINES, deadline, id)
  else
    redis.call('ZREM', K.DEADLINES, id)
  end
end

-- A source is a job, or a note: text that a user's task handed over, which has no record and keeps all in its text.
local function home(id)
  return (get(id, 'status') and K.JOB or K.TEXT) .. id
end

local function any_gone(sources)
  for _, source in ipairs(sources) do
    if get(source, 'erased') or redis.call('EXISTS', home(source)) == 0 then return true end
  end
  return false
end

-- The only way in which a copy of a text is tied to its origin, so that erasing the origin takes it along.
local function link(origin, copy)
  redis.call('SADD', K.DERIVED .. origin, copy)
end

-- On a canvas, what follows a job is in its group too, unless it names its own.
local function follow(origin, id)
  link(origin, id)
  local group = redis.call('HGET', home(origin), 'group')
  if group and redis.call('HSETNX', home(id), 'group', group) == 1 and get(id, 'status') then
    for _, scope in ipairs({get(id, 'owner'), K.EVERYONE}) do
      redis.call('ZADD', K.INDEX .. 'jobs:' .. scope .. ':group:' .. group, get(id, 'seq'), id)
    end
  end
end

-- Both ledger scripts build on the head that the caller read. If it has moved, the caller reads again.
local function head_moved()
  return redis.call('XLEN', K.LEDGER) ~= args.head
end

local function append_entry(line)
  local seq = redis.call('XLEN', K.LEDGER) + 1
  redis.call('XADD', K.LEDGER, string.format('%d-0', seq), 'entry', line)
  return seq
end


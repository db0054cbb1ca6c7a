-- The order in which jobs start: by rank, and within a rank a turn for each owner, the least recently served first.
-- K.QUEUED is the truth. The lines and their turns are an index of it, which is built again if the two disagree.
local RANK = 2^44

local function line_of(id, score)
  local rank = math.floor(score / RANK)
  return rank .. ':' .. (rank == 0 and '' or get(id, 'owner')), rank
end

local function join_line(id, score)
  local line, rank = line_of(id, score)
  local served = redis.call('HGET', K.SERVED, line)
  redis.call('ZADD', K.LINE .. line, score, id)
  redis.call('ZADD', K.TURNS, 'NX', served and rank * RANK + RANK / 2 + served or score, line)
end

local function leave_queue(id, starts)
  local line, rank = line_of(id, redis.call('ZSCORE', K.QUEUED, id))
  for _, key in ipairs({K.QUEUED, K.LINE .. line, K.SENT}) do redis.call('ZREM', key, id) end
  if starts then
    local served = redis.call('INCR', K.COUNTER)
    redis.call('HSET', K.SERVED, line, served)
    redis.call('ZADD', K.TURNS, 'XX', rank * RANK + RANK / 2 + served, line)
  end
  if redis.call('EXISTS', K.LINE .. line) == 0 then redis.call('ZREM', K.TURNS, line) end
end

local function build_lines()
  for _, line in ipairs(redis.call('ZRANGE', K.TURNS, 0, -1)) do redis.call('DEL', K.LINE .. line) end
  redis.call('DEL', K.TURNS)
  local queued = redis.call('ZRANGE', K.QUEUED, 0, -1, 'WITHSCORES')
  for at = 1, #queued, 2 do join_line(queued[at], queued[at + 1]) end
end

-- Each line's name, rank and length, in the order of their turns.
local function lines(built)
  local found, total = {}, 0
  for at, name in ipairs(redis.call('ZRANGE', K.TURNS, 0, -1)) do
    found[at] = {name = name, rank = tonumber(string.match(name, '^%d+')), size = redis.call('ZCARD', K.LINE .. name)}
    total = total + found[at].size
  end
  if built or total == redis.call('ZCARD', K.QUEUED) then return found end
  build_lines()
  return lines(true)
end

-- How many jobs start before this one, or false if it is not queued.
local function place(id)
  local score = redis.call('ZSCORE', K.QUEUED, id)
  if not score then return false end
  local all, mine, rank = lines(), line_of(id, score)
  local round = redis.call('ZRANK', K.LINE .. mine, id)
  if not round then
    build_lines()
    all, round = lines(true), redis.call('ZRANK', K.LINE .. mine, id)
  end
  local ahead, passed = 0, false
  for _, line in ipairs(all) do
    passed = passed or line.name == mine
    if line.rank < rank then
      ahead = ahead + line.size
    elseif line.rank == rank then
      ahead = ahead + math.min(line.size, passed and round or round + 1)
    end
  end
  return ahead
end

-- The next `count` jobs to start.
local function front(count)
  local candidates, ids = {}, {}
  for turn, line in ipairs(count > 0 and lines() or {}) do
    for round, id in ipairs(redis.call('ZRANGE', K.LINE .. line.name, 0, count - 1)) do
      table.insert(candidates, {id = id, order = (line.rank * 2^20 + round) * 2^20 + turn})
    end
  end
  table.sort(candidates, function(a, b) return a.order < b.order end)
  for at = 1, math.min(count, #candidates) do
    ids[at] = candidates[at].id
    if not redis.call('ZSCORE', K.QUEUED, ids[at]) then
      build_lines()
      return front(count)
    end
  end
  return ids
end

-- With no worker up there is one, so that the first to come finds a message.
local function free_slots()
  local slots, after = 0, string.format('(%d', now)
  for _, worker in ipairs(redis.call('ZRANGEBYSCORE', K.HEARTBEATS, after, '+inf')) do
    slots = slots + (redis.call('HGET', K.SLOTS, worker) or 0)
  end
  return slots == 0 and 1 or slots - redis.call('ZCOUNT', K.LEASES, after, '+inf')
end

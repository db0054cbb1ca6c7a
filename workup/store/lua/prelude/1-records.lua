-- This folder's files go before every script. `args` is its one JSON argument; times are Redis's own, in milliseconds.
local args = cjson.decode(ARGV[1])
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local setup, restoring = unpack(redis.call('MGET', K.SETUP, K.RESTORING))
if restoring and not args.restoring then return redis.error_reply('BUSY A backup is being restored.') end
-- A caller that knows an outdated setup would encrypt under the wrong key, or not at all.
if (setup or '') ~= args.setup then return redis.error_reply('STALESETUP') end
-- A full Redis lets a script go on once it has made a write, and a deletion counts as one. So only new work is refused.
if not args.new_work then redis.pcall('DEL', K.NOTHING) end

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

-- A job that is not in Redis has been archived, so it has ended.
local function has_ended(id)
  return get(id, 'finished') or not get(id, 'status')
end

local function workup_has_ended(id)
  for _, job in ipairs(cjson.decode(redis.call('HGET', K.WORKUP .. id, 'jobs') or '[]')) do
    if not has_ended(job) then return false end
  end
  return true
end

-- The ledger and the access record. Their last entry is never trimmed, so its id is their length.
local function length(chain)
  local last = redis.call('XREVRANGE', chain, '+', '-', 'COUNT', 1)[1]
  return last and tonumber(string.match(last[1], '^%d+')) or 0
end

-- An entry builds on the head that the caller read. If that has moved, the caller reads again.
local function head_moved(chain)
  return length(chain) ~= args.head
end

local function append_entry(chain, line)
  local seq = length(chain) + 1
  redis.call('XADD', chain, string.format('%d-0', seq), 'entry', line)
  return seq
end

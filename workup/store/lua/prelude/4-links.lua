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

-- All that was made from this text, however indirectly, as far as Redis has the links.
local function copies(origin)
  local found, seen, at = {}, {[origin] = true}, 0
  repeat
    for _, copy in ipairs(redis.call('SMEMBERS', K.DERIVED .. (found[at] or origin))) do
      if not seen[copy] then table.insert(found, copy) end
      seen[copy] = true
    end
    at = at + 1
  until not found[at]
  return found
end

-- Erased text is still in the files of Redis and the archive, and in the workers' caches.
local function ask_for_scrub()
  if redis.call('HINCRBY', K.SCRUB, 'asked', 1) == (redis.call('HGET', K.SCRUB, 'done') or 0) + 1 then
    redis.call('HSET', K.SCRUB, 'since', now)
  end
end

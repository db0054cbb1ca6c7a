-- Puts a job or a work-up on a list of review, or with no value takes it off: `needed` work-ups, `accepted` jobs.
local function list_for_review(kind, id, value)
  local key = (kind == 'job' and K.JOB or K.WORKUP) .. id
  local old, owner, seq = unpack(redis.call('HMGET', key, 'review', 'owner', 'seq'))
  if not owner then return end
  for _, scope in ipairs({owner, K.EVERYONE}) do
    local prefix = K.INDEX .. kind .. 's:' .. scope .. ':review:'
    if old then redis.call('ZREM', prefix .. old, id) end
    if value then redis.call('ZADD', prefix .. value, seq, id) end
  end
  if value then redis.call('HSET', key, 'review', value) else redis.call('HDEL', key, 'review') end
end

-- Each of the model's outputs counts once as `reviewed`, and once as `changed`.
local function count_review(id, what)
  if not get(id, 'amended_by') and redis.call('HSETNX', K.JOB .. id, what, 1) == 1 then
    redis.call('HINCRBY', K.REVIEW_COUNTS, (get(id, 'release') or '') .. '|' .. get(id, 'stage') .. '|' .. what, 1)
  end
end

-- Why the work-up that a reviewer read can no longer be amended or signed, if it cannot.
local function review_refusal(read)
  if redis.call('HGET', K.WORKUP .. read.id, 'continued_by') then return {'stale'} end
  for _, id in ipairs(read.jobs) do
    if not get(id, 'status') then return redis.error_reply('BUSY The job has just been archived.') end
    if get(id, 'erased') then return {'erased'} end
    if get(id, 'superseded_by') then return {'stale'} end
  end
end

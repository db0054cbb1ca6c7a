-- The jobs and work-ups that may go to the archive. Those that must stay are put off, for longer as they get older.
local function stays_until(kind, id)
  local soon = now + math.min(600000, math.max(1000, now - (get(id, 'finished') or now)))
  if redis.call('ZSCORE', K.OUTBOX, kind .. ':' .. id) or redis.call('ZSCORE', K.OUTBOX, 'signed:' .. id) then return soon end
  if kind == 'workup' then return not workup_has_ended(id) and '+inf' end
  -- A canvas program has only Redis to read from.
  if get(id, 'on_canvas') then
    if not args.retention_ms then return now + 86400000 end
    local expires = math.max(get(id, 'finished') + args.retention_ms, now + redis.call('PTTL', K.TEXT .. id))
    if expires > now then return expires end
  end
  if get(id, 'message') or (get(id, 'workup') and not workup_has_ended(get(id, 'workup'))) then return soon end
  -- So has a worker, and it reads back through every source.
  for _, copy in ipairs(copies(id)) do
    if not has_ended(copy) then return soon end
  end
end

local due = redis.call('ZRANGEBYSCORE', K.UNFILED, '-inf', now - args.after_ms, 'WITHSCORES', 'LIMIT', 0, args.most)
local found, bytes = {}, 0
for at = 1, #due, 2 do
  local kind, id = string.match(due[at], '^(%a+):(.*)$')
  local fields = redis.call('HGETALL', (kind == 'job' and K.JOB or K.WORKUP) .. id)
  local later = #fields > 0 and stays_until(kind, id)
  if #fields == 0 then
    redis.call('ZREM', K.UNFILED, due[at])
  elseif later then
    redis.call('ZADD', K.UNFILED, later, due[at])
  else
    local text, left = redis.call('HGETALL', K.TEXT .. id), redis.call('PTTL', K.TEXT .. id)
    table.insert(found, {kind, fields, text, left >= 0 and now + left, copies(id), stamp(kind, id), due[at + 1]})
    for _, part in ipairs(text) do bytes = bytes + #part end
    if bytes > args.most_bytes then break end
  end
end
return found

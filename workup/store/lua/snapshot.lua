-- Every key of the store but the pieces, at one moment: its name, when it expires or 0, and its value as DUMP gives it.
local found, seen, cursor = {}, {}, '0'
for _, key in ipairs(args.without) do seen[key] = true end
repeat
  local page = redis.call('SCAN', cursor, 'MATCH', K.ALL .. '*', 'COUNT', 1000)
  for _, key in ipairs(page[2]) do
    local value = not seen[key] and string.sub(key, 1, #K.PIECE) ~= K.PIECE and redis.call('DUMP', key)
    if value then
      local left = redis.call('PTTL', key)
      table.insert(found, {key, left >= 0 and now + left or 0, value})
    end
    seen[key] = true
  end
  cursor = page[1]
until cursor == '0'
return {found, redis.call('XREVRANGE', K.LEDGER, '+', '-', 'COUNT', 1), redis.call('GET', K.UNFINISHED)}

-- Replaces stored text with the same under the current key, unless it has changed or gone since it was read.
for _, part in ipairs(args.parts) do
  if part.name then
    if redis.call('HGET', part.key, part.name) == part.old then redis.call('HSET', part.key, part.name, part.new) end
  elseif redis.call('GET', part.key) == part.old then
    redis.call('SET', part.key, part.new)
  end
end
return true

-- Adds an entry to the access record. One that counts refused keys takes them off the running count.
if head_moved(K.ACCESS) then return false end
if args.minute then
  if tonumber(redis.call('HGET', K.REFUSALS, args.minute) or 0) < args.count then return true end
  if redis.call('HINCRBY', K.REFUSALS, args.minute, -args.count) == 0 then redis.call('HDEL', K.REFUSALS, args.minute) end
end
local seq = append_entry(K.ACCESS, args.entry)
for _, id in ipairs(args.jobs) do redis.call('ZADD', K.ACCESS_TO .. id, seq, seq) end
return true

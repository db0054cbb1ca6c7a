-- Leases webhooks that are due. Each address has a queue of its own, so one receiver's backlog is in nobody's way.
for _, item in ipairs(redis.call('ZRANGE', K.OUTBOX, 0, 499)) do
  local kind, id = string.match(item, '^(%a+):(.*)$')
  local address = redis.call('HGET', (kind == 'job' and K.JOB or K.WORKUP) .. id, 'webhook')
  if address then
    redis.call('ZADD', K.OUTBOX_TO .. address, 'NX', redis.call('ZSCORE', K.OUTBOX, item), item)
    redis.call('SADD', K.OUTBOX_ADDRESSES, address)
  end
  redis.call('ZREM', K.OUTBOX, item)
end

local taken = {}
for _, address in ipairs(redis.call('SMEMBERS', K.OUTBOX_ADDRESSES)) do
  local queue, room = K.OUTBOX_TO .. address, args.most - (args.busy[address] or 0)
  for _, item in ipairs(redis.call('ZRANGEBYSCORE', queue, '-inf', now, 'LIMIT', 0, room)) do
    redis.call('ZADD', queue, now + args.lease_ms, item)
    table.insert(taken, {item, address, redis.call('HINCRBY', K.OUTBOX_TRIES, item, 1)})
  end
  if redis.call('EXISTS', queue) == 0 then redis.call('SREM', K.OUTBOX_ADDRESSES, address) end
end
return taken

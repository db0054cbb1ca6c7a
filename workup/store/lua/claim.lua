-- Gives a queued job to one holder, and returns the record whoever holds it.
if get(args.id, 'status') == 'queued' then
  move(args.id, 'running')
  redis.call('HSET', K.JOB .. args.id, 'holder', args.holder, 'worker', args.worker, 'started', now)
  redis.call('HINCRBY', K.JOB .. args.id, 'attempts', 1)
  redis.call('ZADD', K.LEASES, now + args.lease_ms, args.id)
end
local text = redis.call('HMGET', K.TEXT .. args.id, 'request', 'generation')
return {redis.call('HGETALL', K.JOB .. args.id), text[1], text[2]}

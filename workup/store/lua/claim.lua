-- Gives a queued job to one holder if its turn has come, and returns the record whoever holds it.
-- A message that comes too early is spent, so the job will be sent another. So is one for a release that this
-- worker leaves to others.
if get(args.id, 'status') == 'queued' then
  if not args.passes[get(args.id, 'release') or ''] and place(args.id) < math.max(1, free_slots()) then
    move(args.id, 'running')
    redis.call('HSET', K.JOB .. args.id, 'holder', args.holder, 'worker', args.worker, 'started', now)
    redis.call('HINCRBY', K.JOB .. args.id, 'attempts', 1)
    redis.call('ZADD', K.LEASES, now + args.lease_ms, args.id)
  else
    redis.call('ZREM', K.SENT, args.id)
  end
end
local held = holds(args.id, args.holder)
return {
  redis.call('HGETALL', K.JOB .. args.id),
  held and redis.call('HGETALL', K.TEXT .. args.id) or {},
  held and redis.call('GET', K.STREAM .. args.id),
}

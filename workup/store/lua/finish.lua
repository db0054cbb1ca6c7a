-- Ends a job, and after a failure the stages behind it: result, receipt and ledger entry in one step.
if head_moved(K.LEDGER) then return false end
for _, job in ipairs(args.jobs) do
  if get(job.id, 'status') ~= job.was or (get(job.id, 'holder') or '') ~= job.holder then return false end
end

for _, job in ipairs(args.jobs) do
  local id = job.id
  if job.withdraws then redis.call('HINCRBY', K.JOB .. id, 'epoch', 1) end
  redis.call('DEL', K.STREAM .. id)
  redis.call('ZREM', K.DEADLINES, id)
  write(K.JOB .. id, job.fields)
  write(K.TEXT .. id, job.text)
  if args.retention_ms then redis.call('PEXPIRE', K.TEXT .. id, args.retention_ms) end
  local seq = append_entry(K.LEDGER, job.entry)
  if job.new_engine then redis.call('HSET', K.FINGERPRINTS, job.new_engine, seq) end
  move(id, job.status)
  to_archive('job', id, now)
  for name, amount in pairs(job.counts) do redis.call('HINCRBYFLOAT', K.COUNTS, name, amount) end
  redis.call('XADD', K.SAMPLES, 'MAXLEN', '~', 2000, '*', 'job', job.sample, 'queued', redis.call('ZCARD', K.QUEUED))
  -- A canvas job that was queued has no worker to tell its caller, so its hand-off is overdue at once.
  if get(id, 'message') then redis.call('ZADD', K.HANDOFFS, job.was == 'queued' and 0 or now, id) end
  if get(id, 'webhook') then redis.call('ZADD', K.OUTBOX, now, 'job:' .. id) end
end

local first = args.jobs[1]
if first.was == 'running' and args.from_outside then notify(K.CANCELS, first.id) end
local successor = get(first.id, 'next')
if successor and get(successor, 'status') == 'waiting' then enqueue(successor) end

local workup = get(first.id, 'workup')
if workup and workup_has_ended(workup) then
  to_archive('workup', workup, now)
  -- The drain may have put its earlier stages off for minutes.
  for _, id in ipairs(cjson.decode(redis.call('HGET', K.WORKUP .. workup, 'jobs') or '[]')) do
    redis.call('ZADD', K.UNFILED, 'XX', now, 'job:' .. id)
  end
  if redis.call('HGET', K.WORKUP .. workup, 'webhook') then redis.call('ZADD', K.OUTBOX, now, 'workup:' .. workup) end
end
return redis.call('HGETALL', K.JOB .. first.id)

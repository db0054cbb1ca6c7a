local function end_workup(workup)
  to_archive('workup', workup, now)
  local jobs, unsigned, webhook = unpack(redis.call('HMGET', K.WORKUP .. workup, 'jobs', 'unsigned', 'webhook'))
  local is_held, has_succeeded = false, false
  for _, id in ipairs(cjson.decode(jobs or '[]')) do
    -- The drain may have put its earlier stages off for minutes.
    redis.call('ZADD', K.UNFILED, 'XX', now, 'job:' .. id)
    is_held = is_held or (get(id, 'held') and get(id, 'workup') == workup)
    has_succeeded = get(id, 'status') == 'succeeded'
  end
  if is_held or (unsigned and has_succeeded) then list_for_review('workup', workup, 'needed') end
  if webhook then redis.call('ZADD', K.OUTBOX, now, 'workup:' .. workup) end
end

-- Ends a job, and with it any stages behind it that will not run. Otherwise it queues the next.
local function finish(jobs)
  for _, job in ipairs(jobs) do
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
    -- A person's output says nothing of the queue or the engine.
    if not get(id, 'amends') then
      for name, amount in pairs(job.counts) do redis.call('HINCRBYFLOAT', K.COUNTS, name, amount) end
      redis.call('XADD', K.SAMPLES, 'MAXLEN', '~', 2000, '*', 'job', job.sample, 'queued', redis.call('ZCARD', K.QUEUED))
    end
    -- A canvas job that was queued has no worker to tell its caller, so its hand-off is overdue at once.
    if get(id, 'message') then redis.call('ZADD', K.HANDOFFS, job.was == 'queued' and 0 or now, id) end
    if get(id, 'webhook') then redis.call('ZADD', K.OUTBOX, now, 'job:' .. id) end
  end

  local successor, workup = get(jobs[1].id, 'next'), get(jobs[1].id, 'workup')
  if successor and get(successor, 'status') == 'waiting' then enqueue(successor) end
  if workup and workup_has_ended(workup) then end_workup(workup) end
end

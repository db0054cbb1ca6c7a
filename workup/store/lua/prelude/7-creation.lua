-- The steps of storing `args.jobs`, with `args.workup` if they have one.
local function created()
  local first = args.jobs[1].id
  return {'created', redis.call('HGETALL', K.JOB .. first), place(first)}
end

local function stored_before()
  if redis.call('EXISTS', K.JOB .. args.jobs[1].id) == 1 then return created() end
  local known = args.idempotency and redis.call('GET', args.idempotency.key)
  return known and {'known', known}
end

local function refusal()
  if args.no_room then return {'no_room'} end
  -- In a queue that others have filled, each owner still has a reserve.
  if redis.call('ZCARD', K.QUEUED) >= args.max_queued and redis.call('ZCARD', args.owners_queued) >= args.reserve then
    return {'full'}
  end
  for _, id in ipairs(args.follows) do
    if get(id, 'superseded_by') then return {'superseded'} end
  end
  for _, job in ipairs(args.jobs) do
    if any_gone(job.needs) then return {'erased'} end
    local release = job.fields.release
    if release and cjson.decode(redis.call('HGET', K.RELEASES, release) or '{}').state ~= 'ready' then
      return {'retired', release}
    end
  end
end

-- They are then all waiting.
local function store_jobs()
  local function insert(key, item)
    local seq = redis.call('INCR', K.COUNTER)
    write(key, item.fields)
    redis.call('HSET', key, 'seq', seq, 'created', now)
    for _, index in ipairs(item.indexes) do redis.call('ZADD', index, seq, item.id) end
  end

  for _, job in ipairs(args.jobs) do
    insert(K.JOB .. job.id, job)
    write(K.TEXT .. job.id, job.text)
    for _, source in ipairs(job.made_from) do link(source, job.id) end
    move(job.id, 'waiting')
    if job.deadline_ms then redis.call('HSET', K.JOB .. job.id, 'deadline', now + job.deadline_ms) end
    if args.unsent_ms then redis.call('ZADD', K.DEADLINES, now + args.unsent_ms, job.id) end
  end
  if args.workup then
    insert(K.WORKUP .. args.workup.id, args.workup)
    local earlier = args.workup.fields.resumes
    if earlier and redis.call('EXISTS', K.WORKUP .. earlier) == 1 then
      redis.call('HSET', K.WORKUP .. earlier, 'continued_by', args.workup.id)
      list_for_review('workup', earlier)
    end
  end
  if args.idempotency then redis.call('SET', args.idempotency.key, args.idempotency.value, 'PX', args.idempotency.ms) end
end

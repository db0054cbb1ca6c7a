-- Keeps ended jobs and work-ups in Redis for a while, and puts back those that the caller read from the archive.
-- Returns those that are missing, and a count of removals. If that has moved, what the caller read may be out of date.
local removals = redis.call('GET', K.REMOVALS) or '0'
local missing = {}
for _, item in ipairs(args.items) do
  local key = (item.kind == 'job' and K.JOB or K.WORKUP) .. item.id
  if redis.call('EXISTS', key) == 1 then
    redis.call('ZADD', K.UNFILED, 'XX', now + args.ms, item.kind .. ':' .. item.id)
  elseif item.fields and removals == args.removals then
    write(key, item.fields)
    redis.call('HSET', key, 'recalled', 1)
    write(K.TEXT .. item.id, item.text)
    if item.expires > 0 then redis.call('PEXPIREAT', K.TEXT .. item.id, item.expires) end
    for _, copy in ipairs(item.copies) do link(item.id, copy) end
    to_archive(item.kind, item.id, now + args.ms)
  else
    table.insert(missing, item.id)
  end
end
return {missing, removals}

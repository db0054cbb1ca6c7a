-- Puts a signature in the ledger and on its jobs. With `jobs`, it also stores the stages that the hold kept back.
local verdict = (args.jobs and stored_before()) or review_refusal(args.read) or (args.jobs and refusal())
if verdict then return verdict end
if head_moved(K.LEDGER) then return false end

append_entry(K.LEDGER, args.entry)
for _, id in ipairs(args.read.jobs) do
  local earlier = get(id, 'signatures')
  redis.call('HSET', K.JOB .. id, 'signatures', (earlier and string.sub(earlier, 1, -2) .. ',' or '[') .. args.signature .. ']')
  count_review(id, 'reviewed')
  list_for_review('job', id, 'accepted')
  notify(K.CHANGES, id)
end
list_for_review('workup', args.read.id)
if redis.call('HGET', K.WORKUP .. args.read.id, 'webhook') then redis.call('ZADD', K.OUTBOX, now, 'signed:' .. args.read.id) end
if not args.jobs then return {'signed'} end
store_jobs()
enqueue(args.jobs[1].id)
return created()

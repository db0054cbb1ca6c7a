-- Ends a job, and after a failure the stages behind it: result, receipt and ledger entry in one step.
if head_moved(K.LEDGER) then return false end
for _, job in ipairs(args.jobs) do
  if get(job.id, 'status') ~= job.was or (get(job.id, 'holder') or '') ~= job.holder then return false end
end

local first = args.jobs[1]
finish(args.jobs)
if first.was == 'running' and args.from_outside then notify(K.CANCELS, first.id) end
return redis.call('HGETALL', K.JOB .. first.id)

-- Stores a work-up whose first new job is a person's, ends that job, and marks what it takes the place of.
local verdict = stored_before() or review_refusal(args.read) or refusal()
if verdict then return verdict end
if head_moved(K.LEDGER) then return false end

local amendment, old = args.jobs[1].id, args.jobs[1].fields.amends
local outdated = {old}
for _, id in ipairs(outdated) do
  redis.call('HSETNX', K.JOB .. id, 'superseded_by', amendment)
  notify(K.CHANGES, id)
  for _, copy in ipairs(redis.call('SMEMBERS', K.DERIVED .. id)) do
    if get(copy, 'workup') and cjson.decode(get(copy, 'sources') or '[]')[1] == id then table.insert(outdated, copy) end
  end
end
store_jobs()
count_review(old, 'reviewed')
count_review(old, 'changed')
list_for_review('job', amendment, 'accepted')
finish({args.ending})
return created()

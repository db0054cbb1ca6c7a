-- Stores jobs, with their work-up if they have one, and queues the first unless a canvas will send it.
local verdict = stored_before() or refusal()
if verdict then return verdict end
store_jobs()
if not args.unsent_ms then enqueue(args.jobs[1].id) end
return created()

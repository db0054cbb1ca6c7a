-- Removes an ended job's text, with a ledger entry the first time, and returns what was made from that text.
if args.entry and not get(args.id, 'status') then return redis.error_reply('BUSY The job has just been archived.') end
if args.entry and not get(args.id, 'erased') then
  if head_moved(K.LEDGER) then return false end
  append_entry(K.LEDGER, args.entry)
  redis.call('HSET', K.JOB .. args.id, 'erased', 1)
  ask_for_scrub()
  notify(K.CHANGES, args.id)
end
if redis.call('DEL', K.TEXT .. args.id) == 1 then ask_for_scrub() end
return redis.call('SMEMBERS', K.DERIVED .. args.id)

-- Removes an ended job's text, with a ledger entry the first time, and returns what was made from that text.
if args.entry and not get(args.id, 'erased') then
  if head_moved() then return false end
  append_entry(args.entry)
  redis.call('HSET', K.JOB .. args.id, 'erased', 1)
  notify(K.CHANGES, args.id)
end
redis.call('DEL', K.TEXT .. args.id)
return redis.call('SMEMBERS', K.DERIVED .. args.id)

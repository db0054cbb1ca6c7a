-- Puts a running job at the front of the queue. A hand-back spends no attempt; a rescue needs a lapsed lease.
if not holds(args.id, args.holder) then return 0 end
if args.rescue then
  if tonumber(redis.call('ZSCORE', K.LEASES, args.id)) > now then return 0 end
  redis.call('HINCRBY', K.COUNTS, 'rescues|lease', 1)
else
  redis.call('HINCRBY', K.JOB .. args.id, 'attempts', -1)
end
enqueue(args.id, 0)
return 1

-- Whether this delivery of an ended canvas job is the one to send what follows it. A job can have several messages.
if not get(args.id, 'message') then return not args.is_copy end
if tonumber(get(args.id, 'handing_on') or 0) > now then return false end
redis.call('HSET', K.JOB .. args.id, 'handing_on', now + args.ms)
return true

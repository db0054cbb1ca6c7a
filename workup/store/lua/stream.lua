-- Writes a piece of a running job's text at its byte offset. A rescued job writes the same bytes over the old ones,
-- so readers see nothing twice. If its bytes differ, a new epoch tells readers to start again.
if not holds(args.id, args.holder) then return 0 end
local key = K.STREAM .. args.id
local old = redis.call('GETRANGE', key, args.offset, args.offset + #args.text - 1)
if old ~= string.sub(args.text, 1, #old) then
  redis.call('SET', key, string.sub(redis.call('GET', key), 1, args.offset))
  redis.call('HINCRBY', K.JOB .. args.id, 'epoch', 1)
end
redis.call('SETRANGE', key, args.offset, args.text)
redis.call('PUBLISH', K.CHANGES, args.id)
return 1

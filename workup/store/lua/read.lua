-- One consistent view of several jobs or notes: record, some fields of the text, whether there is text, and place.
local found = {}
for at, id in ipairs(args.ids) do
  found[at] = {
    redis.call('HGETALL', K.JOB .. id),
    args.names[1] and redis.call('HMGET', K.TEXT .. id, unpack(args.names)) or {},
    redis.call('EXISTS', K.TEXT .. id),
    place(id),
    args.streamed and redis.call('GET', K.STREAM .. id) or false,
  }
end
return found

-- The jobs that the free slots should take and that have no message on its way. The caller sends one for each.
local due = {}
for _, id in ipairs(front(free_slots())) do
  if redis.call('ZADD', K.SENT, 'NX', now, id) == 1 then table.insert(due, redis.call('HGETALL', K.JOB .. id)) end
end
return due

-- A canvas is sending this job: keep the message, so that it can be sent again whole, and queue the job.
-- Returns false if it draws on text that has gone: then it must be erased too.
if get(args.id, 'status') ~= 'waiting' or not get(args.id, 'on_canvas') then return true end
write(K.JOB .. args.id, args.fields)
for _, source in ipairs(args.origins) do
  follow(source, args.id)
  -- A note cannot be named for erasure, so it goes with the job that took it.
  if not get(source, 'status') then link(args.id, source) end
end
-- Now, since a failure may keep them from ever being sent, with the inputs that they hold.
for _, later in ipairs(args.later) do
  if not get(later, 'draws_on_earlier') then break end  -- Another case begins there.
  if get(later, 'status') == 'waiting' then follow(args.id, later) end
end
if any_gone(args.origins) then return false end
enqueue(args.id)
-- If its turn has come, the canvas's own message will do.
if place(args.id) < free_slots() then redis.call('ZADD', K.SENT, now, args.id) end
return true

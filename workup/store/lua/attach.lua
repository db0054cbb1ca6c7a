-- A canvas is sending this job: keep the message, so that it can be sent again whole, and queue the job.
if get(args.id, 'status') ~= 'waiting' or not get(args.id, 'on_canvas') then return 0 end
write(K.JOB .. args.id, args.fields)
for _, source in ipairs(args.sources) do
  redis.call('SADD', K.DERIVED .. source, args.id)
  -- Text that a user's task handed over has no record of its own, so it is erased with the job that took it.
  if not get(source, 'status') then redis.call('SADD', K.DERIVED .. args.id, source) end
end
enqueue(args.id)
return 1

-- Removes what the archive now holds, unless it has been changed or pinned since it was copied.
for _, item in ipairs(args.items) do
  local member, id = item.kind .. ':' .. item.id, item.id
  if redis.call('ZSCORE', K.UNFILED, member) == item.due and stamp(item.kind, id) == item.stamp then
    local key = (item.kind == 'job' and K.JOB or K.WORKUP) .. id
    if redis.call('HGET', key, 'recalled') then redis.call('INCR', K.REMOVALS) end
    -- A note has no record to be archived with, and the job's copies in the archive include the note's.
    for _, copy in ipairs(copies(id)) do
      if not get(copy, 'status') and args.note_ms then redis.call('PEXPIRE', K.DERIVED .. copy, args.note_ms) end
    end
    redis.call('DEL', key, K.TEXT .. id, K.DERIVED .. id)
    for _, index in ipairs(item.indexes) do redis.call('ZREM', index, id) end
    redis.call('ZREM', K.UNFILED, member)
  end
end
return true

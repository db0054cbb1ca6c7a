-- All that can change once a job or a work-up has ended. The drain removes an item only if this is as it was copied.
local function stamp(kind, id)
  local key = (kind == 'job' and K.JOB or K.WORKUP) .. id
  local parts = redis.call('HMGET', key, 'continued_by', 'review', 'erased', 'superseded_by', 'signatures')
  for at = 1, #parts do parts[at] = parts[at] or '' end
  return table.concat(parts, ':') .. ':' .. redis.call('SCARD', K.DERIVED .. id)
end

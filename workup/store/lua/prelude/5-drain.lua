-- All that can change once a job or a work-up has ended. The drain removes an item only if this is as it was copied.
local function stamp(kind, id)
  if kind == 'workup' then return redis.call('HGET', K.WORKUP .. id, 'continued_by') or '' end
  return (get(id, 'erased') or '') .. ':' .. redis.call('SCARD', K.DERIVED .. id)
end

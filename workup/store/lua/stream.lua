-- Writes pieces of running jobs' text at their byte offsets, and returns the holders that have lost their jobs.
-- A rescued job writes the same bytes over the old ones, so readers see nothing twice. If its bytes differ, a new
-- epoch tells readers to start again.
local lost = {}
for _, piece in ipairs(args.pieces) do
  if holds(piece.id, piece.holder) then
    local key = K.STREAM .. piece.id
    local old = redis.call('GETRANGE', key, piece.offset, piece.offset + #piece.text - 1)
    if old ~= string.sub(piece.text, 1, #old) then
      redis.call('SET', key, string.sub(redis.call('GET', key), 1, piece.offset))
      redis.call('HINCRBY', K.JOB .. piece.id, 'epoch', 1)
    end
    redis.call('SETRANGE', key, piece.offset, piece.text)
    notify(K.CHANGES, K.TEXT_NOTICE .. piece.id)
  else
    table.insert(lost, piece.holder)
  end
end
return lost

-- Writes running jobs' text, whole or as a piece at its offset, so that a write is safe to repeat. For each it returns
-- the stored length, or false if the holder has lost the job. A new epoch tells readers to start again.
local lengths = {}
for at, piece in ipairs(args.pieces) do
  lengths[at] = false
  if holds(piece.id, piece.holder) then
    if piece.offset == 0 then redis.call('DEL', K.STREAM .. piece.id) end
    if piece.withdraws then redis.call('HINCRBY', K.JOB .. piece.id, 'epoch', 1) end
    lengths[at] = redis.call('SETRANGE', K.STREAM .. piece.id, piece.offset, piece.text)
    notify(K.CHANGES, K.TEXT_NOTICE .. piece.id)
  end
end
return lengths

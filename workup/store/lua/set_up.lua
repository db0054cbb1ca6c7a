-- Gives the store an archive or a text key. An empty Redis takes up where the archive that it is given leaves off.
for chain in pairs(args.heads) do
  if length(chain) > 0 then return false end
end
for chain, head in pairs(args.heads) do
  redis.call('XADD', chain, string.format('%d-0', head.seq), 'entry', head.line)
end
for key, fields in pairs(args.hashes) do write(key, fields) end
redis.call('INCRBY', K.COUNTER, args.counted)
redis.call('SET', K.FORMAT, args.format)
redis.call('SET', K.SETUP, args.wanted)
redis.call('SET', K.UNFINISHED, args.earlier_key)
return true

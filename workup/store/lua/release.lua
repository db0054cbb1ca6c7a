-- Changes releases, with the ledger's entries, if they and the ledger are still as the caller read them.
if (redis.call('HGET', K.RELEASE_STATE, 'version') or '') ~= args.version then return 'moved' end
if #args.entries > 0 and head_moved(K.LEDGER) then return 'moved' end
for _, piece in ipairs(args.hold) do
  if redis.call('EXISTS', K.PIECE .. piece) == 0 then return 'missing' end
end

for _, piece in ipairs(args.hold) do redis.call('PERSIST', K.PIECE .. piece) end
for _, piece in ipairs(args.drop) do redis.call('DEL', K.PIECE .. piece) end
for _, name in ipairs(args.unjudged) do redis.call('DEL', K.VERDICTS .. name) end
write(K.DEFINITIONS, args.definitions)
write(K.RELEASES, args.records)
write(K.RELEASE_STATE, args.state)
for _, entry in ipairs(args.entries) do
  append_entry(K.LEDGER, entry.line)
  redis.call('RPUSH', K.RELEASE_HISTORY, entry.change)
end
return 'done'

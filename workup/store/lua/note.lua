-- Stores text that a user's task hands to the next stage. Returns false if what it follows has gone.
if any_gone(args.sources) then return false end
write(K.TEXT .. args.id, args.text)
if args.keep_ms then redis.call('PEXPIRE', K.TEXT .. args.id, args.keep_ms) end
for _, source in ipairs(args.sources) do follow(source, args.id) end
return true

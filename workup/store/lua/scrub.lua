-- Asks for a scrub. With `finishes`, that is the last step of a change of setup.
ask_for_scrub()
if args.finishes then redis.call('DEL', K.UNFINISHED) end
return true

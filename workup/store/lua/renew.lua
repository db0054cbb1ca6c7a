-- Extends leases, and returns the holders that have lost theirs.
local lost = {}
for holder, id in pairs(args.held) do
  if holds(id, holder) then
    redis.call('ZADD', K.LEASES, now + args.lease_ms, id)
  else
    table.insert(lost, holder)
  end
end
return lost

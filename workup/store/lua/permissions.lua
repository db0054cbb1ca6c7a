-- Names a command of our scripts that this user may not run, since a script that is refused halfway cannot be undone.
if not redis.acl_check_cmd then return false end  -- Redis 6 cannot tell.
local key = K.JOB .. '*'
local needed = {
  {'PUBLISH', K.CHANGES, ''}, {'PUBLISH', K.CANCELS, ''}, {'SUBSCRIBE', K.CHANGES}, {'SUBSCRIBE', K.CANCELS},
  {'MULTI'}, {'EXEC'}, {'DEL', key}, {'EXISTS', key}, {'PEXPIRE', key, 1},
  {'GET', key}, {'SET', key, 1}, {'INCR', key}, {'SETRANGE', key, 1, 1},
  {'HGET', key, 1}, {'HMGET', key, 1}, {'HGETALL', key}, {'HSET', key, 1, 1},
  {'HSETNX', key, 1, 1}, {'HINCRBY', key, 1, 1}, {'HINCRBYFLOAT', key, 1, 1}, {'SADD', key, 1}, {'SMEMBERS', key},
  {'SREM', key, 1}, {'ZRANGE', key, 0, 0}, {'ZRANGEBYSCORE', key, 0, 0},
  {'ZADD', key, 1, 1}, {'ZREM', key, 1}, {'ZCARD', key}, {'ZRANK', key, 1}, {'ZSCORE', key, 1},
  {'XADD', key, '*', 1, 1}, {'XREVRANGE', key, '+', '-'}, {'ZCOUNT', key, 0, 0}, {'HDEL', key, 1}, {'SCARD', key},
  {'PERSIST', key}, {'RPUSH', key, 1},
}
for _, command in ipairs(args.commands or needed) do
  local known, allowed = pcall(redis.acl_check_cmd, unpack(command))
  if not (known and allowed) then
    return 'the command ' .. command[1] .. (command[2] and ' on ' .. command[2] or '')
  end
end
return false

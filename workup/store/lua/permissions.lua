-- Names a command of our scripts that this user may not run, since a script that is refused halfway cannot be undone.
if not redis.acl_check_cmd then return false end  -- Redis 6 cannot tell.
local key = K.JOB .. '*'
local needed = {
  {'PUBLISH', K.CHANGES, ''}, {'PUBLISH', K.CANCELS, ''}, {'SUBSCRIBE', K.CHANGES}, {'SUBSCRIBE', K.CANCELS},
  {'MULTI'}, {'EXEC'}, {'DEL', key}, {'EXISTS', key}, {'PEXPIRE', key, 1},
  {'GET', key}, {'SET', key, 1}, {'INCR', key}, {'GETRANGE', key, 1, 1}, {'SETRANGE', key, 1, 1},
  {'HGET', key, 1}, {'HMGET', key, 1}, {'HGETALL', key}, {'HEXISTS', key, 1}, {'HSET', key, 1, 1},
  {'HSETNX', key, 1, 1}, {'HINCRBY', key, 1, 1}, {'HINCRBYFLOAT', key, 1, 1}, {'SADD', key, 1}, {'SMEMBERS', key},
  {'SREM', key, 1}, {'ZRANGE', key, 0, 0}, {'ZRANGEBYSCORE', key, 0, 0},
  {'ZADD', key, 1, 1}, {'ZREM', key, 1}, {'ZCARD', key}, {'ZRANK', key, 1}, {'ZSCORE', key, 1},
  {'XADD', key, '*', 1, 1}, {'XLEN', key},
}
for _, command in ipairs(needed) do
  if not redis.acl_check_cmd(unpack(command)) then
    return 'the command ' .. command[1] .. (command[2] and ' on ' .. command[2] or '')
  end
end
return false

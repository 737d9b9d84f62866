#!lua flags=no-writes
-- Which of the commands that queues use the caller's ACL denies. It runs none of them.
--
-- ARGV: the names of a key and a channel such as a queue would have, and of the registry.
-- Returns: the commands' names.
local key, channel, registry = ARGV[1], ARGV[2], ARGV[3]

-- The commands that take a key, by how many arguments they need. Any word will do for those.
local KEY_COMMANDS = {
  { 'HRANDFIELD', 'LLEN', 'LPOP', 'UNLINK', 'ZCARD' },
  { 'HDEL', 'HEXISTS', 'HGET', 'HMGET', 'HSCAN', 'HSTRLEN', 'LINDEX', 'LPUSH', 'RPUSH', 'SADD',
    'SMISMEMBER', 'SREM', 'ZREM', 'ZSCAN', 'ZSCORE' },
  { 'HINCRBY', 'HSET', 'LRANGE', 'LTRIM', 'ZADD', 'ZCOUNT', 'ZLEXCOUNT', 'ZRANGE',
    'ZRANGEBYLEX', 'ZRANGEBYSCORE', 'ZREMRANGEBYRANK' },
  { 'LMOVE' },
  { 'BLMOVE' },
}

local denied = {}
local function check(name, ...)
  if not redis.acl_check_cmd(name, ...) then
    denied[#denied + 1] = name
  end
end

for count, names in ipairs(KEY_COMMANDS) do
  for _, name in ipairs(names) do
    check(name, unpack({ key, key, key, key, key }, 1, count))
  end
end
check('SADD', registry, key)
check('SSCAN', registry, '0')
check('EVALSHA', key, '1', key)
check('MULTI')
check('EXEC')
check('PING')
check('TIME')
check('WAIT', '1', '1')
check('PUBSUB', 'SHARDNUMSUB', channel)
check('SPUBLISH', channel, key)
check('SSUBSCRIBE', channel)
check('SUNSUBSCRIBE', channel)
return denied

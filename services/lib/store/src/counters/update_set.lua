-- KEYS: one set. ARGV: now, a member, and its expiry time.
local key = KEYS[1]
local now = tonumber(ARGV[1])
local expires_at = tonumber(ARGV[3])
if expires_at > now then
  redis.call('ZADD', key, ARGV[3], ARGV[2])
  if redis.call('PTTL', key) < expires_at - now then
    redis.call('PEXPIRE', key, expires_at - now)
  end
else
  redis.call('ZREM', key, ARGV[2])
end
redis.call('ZREMRANGEBYSCORE', key, '-inf', ARGV[1])
return redis.call('ZCARD', key)

-- KEYS: buckets. ARGV: now, whether to charge even an empty bucket, then each bucket's capacity, period and cost.
-- A bucket is stored as the time at which it will be full again.
local now = tonumber(ARGV[1])
local force = ARGV[2] == '1'
local retry_after = 0
local full_at = {}
for i, key in ipairs(KEYS) do
  local capacity = tonumber(ARGV[3 * i])
  local period = tonumber(ARGV[3 * i + 1])
  local cost = tonumber(ARGV[3 * i + 2])
  full_at[i] = math.max(tonumber(redis.call('GET', key)) or now, now) + cost * period / capacity
  retry_after = math.max(retry_after, math.floor(full_at[i] - period - now))
end
if retry_after == 0 or force then
  for i, key in ipairs(KEYS) do
    redis.call('SET', key, string.format('%.4f', full_at[i]), 'PX', math.max(math.ceil(full_at[i] - now), 0) + 1000)
  end
end
return retry_after

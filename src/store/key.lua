-- One operation on the key of one term. The term's value is the prefix followed by the token.
-- There is no shebang: with one, a Redis that is out of memory would refuse renewals too.
local key, operation, prefix, token, lease, over = KEYS[1], ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local value = prefix .. token

local found = redis.pcall('GET', key)
if found == value then
  if operation == 'release' then
    redis.call('DEL', key)
  else
    -- A request that arrives late must not shorten what a later one promised.
    redis.call('PEXPIRE', key, math.max(tonumber(lease), redis.call('PTTL', key)))
  end
  return redis.status_reply('kept')
end
if type(found) == 'table' then
  return found.err:find('WRONGTYPE') and redis.status_reply('wrongtype') or found
end

if operation == 'claim' or operation == 'renew' then
  local other = found and found:sub(1, #prefix) == prefix and found:match('^%d+$', #prefix + 1)
  -- Tokens are compared as text, because a Lua number cannot hold every one.
  local lower = other and (#other < #token or (#other == #token and other < token))
  if (operation == 'claim' and other == over) or (operation == 'renew' and lower) then
    redis.call('DEL', key)
  end
  if redis.call('SET', key, value, 'NX', 'PX', lease) then
    return redis.status_reply('taken')
  end
  if operation == 'claim' and other then
    return {other, redis.call('PTTL', key)}
  end
end
return redis.call('PTTL', key)

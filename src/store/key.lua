-- One operation on the key of one term. The term's value is the prefix followed by the token, and by a suffix for as
-- long as status does not name the term.
-- There is no shebang: with one, a Redis that is out of memory would refuse renewals too.
local key = KEYS[1]
local operation, prefix, token, lease, suffix, over = unpack(ARGV)
local value = prefix .. token .. suffix

local found = redis.pcall('GET', key)
if type(found) == 'table' then
  return found.err:find('WRONGTYPE') and redis.status_reply('wrongtype') or found
end
local rest = found and found:sub(1, #prefix) == prefix and found:sub(#prefix + 1)
local other = rest and (rest:match('^%d+$') or rest:match('^(%d+):ahead$'))

if other == token then
  if operation == 'release' then
    redis.call('DEL', key)
  else
    -- A request that arrives late must not shorten what a later one promised.
    local lifetime = math.max(tonumber(lease), redis.call('PTTL', key))
    redis.call('PEXPIRE', key, lifetime)
    if found ~= value then
      redis.call('SET', key, value, 'PX', lifetime)
    end
  end
  return redis.status_reply('kept')
end

if operation == 'claim' or operation == 'renew' then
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

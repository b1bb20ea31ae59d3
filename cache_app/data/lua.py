"""The scripts that keep the Redis level consistent. ARGV[1] is always the prefix of the keys.

    e:KEY   the entry: `meta` (its times, then a version and name for each tag) and `value`
    t:TAG   the tag's random version. Invalidating deletes it. An entry counts only while the versions
            that it was stored with are still there, so an evicted tag invalidates and never revives.
    log     when each recently changed key and tag changed. A load takes a stamp before it begins and
            may store only if nothing that concerns it is later. Unlike versions read beforehand, this
            also covers the tags that a loader chooses while it runs. The member "" marks how far back
            the log goes, so a log that was trimmed, evicted or wiped refuses the store.
    l:KEY   the lock;  w:KEY  another process is waiting for it;  o:KEY  how its last holder ended
    x:TOKEN this token has been given up, so a request for the lock that is still on its way is refused

Times are milliseconds on Redis's clock, so the hosts' clocks need not agree.
"""

from seawall.redis import Script

LOGGED_CHANGES = 50_000

_FIND = """
local prefix = ARGV[1]
local clock = redis.call('TIME')
local now = clock[1] * 1000 + clock[2] / 1000
local TIMES = '>dddddd' -- stored, fresh, refresh, retry, keep, sliding

local function live(key, keep, sliding)
  local left = keep - now
  if sliding > 0 then left = math.min(left, sliding * 1.1) end
  redis.call('PEXPIRE', key, math.ceil(left))
end

local function find(name, untouched)
  local key = prefix .. 'e:' .. name
  local entry = redis.call('HMGET', key, 'meta', 'value')
  local meta = entry[1]
  if not meta then return false end
  for version, tag in string.gmatch(string.sub(meta, 49), '(%x+) ([^\\n]*)\\n') do
    if redis.call('GET', prefix .. 't:' .. tag) ~= version then return false end
  end
  local keep, sliding = struct.unpack('>dd', meta, 33)
  if sliding > 0 and not untouched then live(key, keep, sliding) end
  return struct.pack('>dI4', now, #meta) .. meta .. entry[2]
end
"""

_LOG = f"""
local log = prefix .. 'log'

local function stamp()
  local latest = tonumber(redis.call('ZRANGE', log, -1, -1, 'WITHSCORES')[2])
  if not latest then
    latest = clock[1] * 1000000 + clock[2]
    redis.call('ZADD', log, latest, '')
  end
  redis.call('EXPIRE', log, 86400)
  return latest
end

local function digest(name) return string.sub(redis.sha1hex(name), 1, 16) end

local function note(name)
  redis.call('ZADD', log, math.max(clock[1] * 1000000 + clock[2], stamp() + 1), digest(name))
  if redis.call('ZCARD', log) > {LOGGED_CHANGES} then
    local oldest = redis.call('ZRANGE', log, 1, 1, 'WITHSCORES')
    redis.call('ZREM', log, oldest[1])
    redis.call('ZADD', log, oldest[2], '')
  end
end

local function noted_since(began, name)
  return (tonumber(redis.call('ZSCORE', log, digest(name))) or 0) > began
end
"""

_WRITE = """
local function outdated(began, name, tags)
  local oldest = tonumber(redis.call('ZSCORE', log, ''))
  if not oldest or oldest > began or noted_since(began, 'e:' .. name) then return true end
  for tag in string.gmatch(tags, '([^\\n]*)\\n') do
    if noted_since(began, 't:' .. tag) then return true end
  end
  return false
end

-- Redis's own eviction would also take rate limits, circuits and counters. So the cache keeps to a share of
-- `maxmemory`, and makes room by deleting random keys of its own. False if that did not free enough.
local spare
local function make_room(size)
  if not spare then
    local info = redis.pcall('INFO', 'memory')
    local most = type(info) == 'string' and tonumber(string.match(info, '\\nmaxmemory:(%d+)')) or 0
    spare = most > 0 and most * 0.75 - string.match(info, '\\nused_memory:(%d+)') or math.huge
  end
  local wanted = math.min(size - spare, 2 * size)
  for _ = 1, 200 do
    if wanted <= 0 then break end
    local key = redis.pcall('RANDOMKEY')
    if type(key) ~= 'string' then break end
    local kind = string.sub(key, 1, #prefix) == prefix and string.sub(key, #prefix + 1, #prefix + 2)
    if kind == 'e:' or kind == 't:' then
      local freed = #key + 64 + (kind == 'e:' and redis.call('HSTRLEN', key, 'value') or 0)
      redis.call('DEL', key)
      wanted, spare = wanted - freed, spare + freed
    end
  end
  spare = spare - size
  return wanted <= 0
end

local function write(name, tags, lifetime, value, nonce)
  if not make_room(#value + #name + 4 * #tags + 512) then return redis.call('DEL', prefix .. 'e:' .. name) end
  local fresh, refresh, keep, sliding = struct.unpack('>dddd', lifetime)
  local meta = {struct.pack(TIMES, now, now + fresh, now + refresh, 0, now + keep, sliding)}
  local tag_life = math.ceil(math.max(keep, 0)) + 1000
  for tag in string.gmatch(tags, '([^\\n]*)\\n') do
    local key = prefix .. 't:' .. tag
    local version = redis.call('GET', key) or nonce
    if redis.call('PTTL', key) < tag_life then redis.call('SET', key, version, 'PX', tag_life) end
    meta[#meta + 1] = version .. ' ' .. tag .. '\\n'
  end
  local key = prefix .. 'e:' .. name
  redis.call('HSET', key, 'meta', table.concat(meta), 'value', value)
  live(key, now + keep, sliding)
end

local function retime(name, change)
  local key = prefix .. 'e:' .. name
  local meta = redis.call('HGET', key, 'meta')
  if not meta then return end
  local stored, fresh, refresh, retry, keep, sliding = struct.unpack(TIMES, meta)
  fresh, refresh, retry = change(fresh, refresh, retry)
  local times = struct.pack(TIMES, stored, fresh, refresh, retry, keep, sliding)
  redis.call('HSET', key, 'meta', times .. string.sub(meta, 49))
end

local function release(name, token, channel, outcome)
  if redis.call('GET', prefix .. 'l:' .. name) ~= token then return end
  redis.call('DEL', prefix .. 'l:' .. name)
  if redis.call('DEL', prefix .. 'w:' .. name) == 0 then return end
  if outcome ~= '' then redis.call('SET', prefix .. 'o:' .. name, token .. outcome, 'PX', 5000) end
  redis.call('PUBLISH', channel, 'cache.released ' .. name)
end
"""


def _reader(body: str) -> Script:
    return Script(_FIND + _LOG + body)


def _writer(body: str) -> Script:
    return _reader(_WRITE + body)


# ARGV: key
FIND = Script(_FIND + "return find(ARGV[2])")

# ARGV: key. Unlike FIND, this does not extend an entry's sliding lifetime.
INSPECT = Script(_FIND + "return find(ARGV[2], true)")

# ARGV: any number of keys. Returns a stamp, then the entries.
FIND_MANY = _reader("""
local reply = {stamp()}
for i = 2, #ARGV do reply[i] = find(ARGV[i]) end
return reply
""")

# ARGV: key, our token, how long the holder should count us as waiting, and a lease if we want the lock or
# else 0. Returns a stamp, the entry, the lock's holder, and how the last holder ended.
BEGIN = _reader("""
local name, token = ARGV[2], ARGV[3]
local holder = redis.call('GET', prefix .. 'l:' .. name)
if not holder and ARGV[5] ~= '0' and redis.call('EXISTS', prefix .. 'x:' .. token) == 0 then
  redis.call('SET', prefix .. 'l:' .. name, token, 'PX', ARGV[5])
  holder = token
end
if holder and holder ~= token then redis.call('SET', prefix .. 'w:' .. name, '', 'PX', ARGV[4]) end
return {stamp(), find(name), holder, redis.call('GET', prefix .. 'o:' .. name)}
""")

# ARGV: stamp, nonce, token or '', channel, 1 if the lock lapsed, then key, tags, lifetime and value for
# each entry. Returns 1 for each that is still current.
STORE = _writer("""
local began, nonce, token, current = tonumber(ARGV[2]), ARGV[3], ARGV[4], {}
for i = 7, #ARGV, 4 do
  local name = ARGV[i]
  local usable = not outdated(began, name, ARGV[i + 1])
  -- A holder that lost its lock began before the one that took over, and leaves that one's value alone.
  if usable and token ~= '' and (ARGV[6] == '1' or redis.call('GET', prefix .. 'l:' .. name) ~= token) then
    local newer = find(name, true)
    usable = not (newer and struct.unpack('>d', newer, 29) > now)
  end
  if usable then write(name, ARGV[i + 1], ARGV[i + 2], ARGV[i + 3], nonce) end
  if token ~= '' then release(name, token, ARGV[5], '') end
  current[#current + 1] = usable and 1 or 0
end
return current
""")

# ARGV: stamp, nonce, channel, message, key, tags, lifetime, value. Returns 1 if it was stored.
# The stamp keeps a `set` that timed out from landing on top of a later change.
SET = _writer("""
local began, name = tonumber(ARGV[2]), ARGV[6]
local usable = not outdated(began, name, ARGV[7])
if not noted_since(began, 'e:' .. name) then redis.call('DEL', prefix .. 'e:' .. name) end
if usable then write(name, ARGV[7], ARGV[8], ARGV[9], ARGV[3]) end
note('e:' .. name)
redis.call('PUBLISH', ARGV[4], ARGV[5])
return usable and 1 or 0
""")

# ARGV: channel, message, then the changes, each a letter for its kind and a name.
CHANGE = _writer("""
-- A full Redis refuses a script only if its first write would take memory.
redis.call('DEL', prefix .. 'nothing')
for i = 4, #ARGV do
  local kind, name = string.sub(ARGV[i], 1, 1), string.sub(ARGV[i], 2)
  local key = (kind == 't' and 't:' or 'e:') .. name
  if kind == 'x' then
    retime(name, function(fresh, refresh) return math.min(fresh, now), math.min(refresh, now), 0 end)
  else
    redis.call('DEL', prefix .. key)
  end
  note(key)
end
redis.call('PUBLISH', ARGV[2], ARGV[3])
""")

# ARGV: key, token, channel, outcome, how long the next load must wait.
RELEASE = _writer("""
local pause = tonumber(ARGV[6])
local held = redis.call('GET', prefix .. 'l:' .. ARGV[2]) == ARGV[3]
release(ARGV[2], ARGV[3], ARGV[4], ARGV[5])
if not held then redis.call('SET', prefix .. 'x:' .. ARGV[3], '', 'PX', 60000) end
if held and pause > 0 then
  retime(ARGV[2], function(fresh, refresh) return fresh, refresh, now + pause end)
end
""")

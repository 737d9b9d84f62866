-- The consumers. ROSTER describes each, and CONSUMERS orders them by when their silence would
-- next be worth a look.
--#include runs

local ROSTER_LAYOUT = '>BBBI6I6Bc0'
local GONE_AFTER = 2000 -- the silence that, with its subscription gone, shows a process has died

local function new_consumer(name, status, lease, listened, description)
  return {
    name = name, status = status, heard = now, lease = lease, description = description,
    listened = listened, cursor = '0', has_keyed = 0,
  }
end

local function read_consumer(name)
  local entry = call('HGET', ROSTER, name)
  if entry then
    local status, listened, has_keyed, heard, lease, cursor, rest = unpack_from(ROSTER_LAYOUT, entry)
    return {
      name = name, status = status, heard = heard, lease = lease, description = entry:sub(rest),
      listened = listened, -- 1 if it had its subscription when it was last heard
      cursor = cursor, -- of the sweep
      has_keyed = has_keyed, -- 1 if the sweep has had to leave it keyed documents
    }
  end
end

local function save_consumer(consumer, next_look)
  local c = consumer
  write('HSET', ROSTER, c.name, pack(
    ROSTER_LAYOUT .. 'c0', c.status, c.listened, c.has_keyed, c.heard, c.lease, #c.cursor, c.cursor, c.description
  ))
  write('ZADD', CONSUMERS, next_look, c.name)
end

local function suspects(count)
  return call('ZRANGEBYSCORE', CONSUMERS, '-inf', now, 'LIMIT', '0', count)
end

-- What a consumer's silence has cost it: 'all' of its documents, the 'unkeyed' ones, or nothing.
-- `calm` is how long Redis has been within everyone's reach: after an outage they need a while.
local function forfeit_of(consumer, calm)
  local silence = now - consumer.heard
  if silence >= consumer.lease and calm >= math.min(consumer.lease, 6000) then
    return 'all'
  elseif silence >= GONE_AFTER and calm >= 1500 and consumer.listened == 1 and not is_listening(consumer.name) then
    return 'unkeyed'
  end
end

-- One page of the runs whose stamps start with `prefix`: the next cursor, fields, and values.
local function scan_runs(prefix, cursor)
  local page, fields, values = call('HSCAN', RUNNING, cursor, 'COUNT', '300'), {}, {}
  for i = 1, #page[2], 2 do
    if page[2][i + 1]:sub(1, #prefix) == prefix then
      fields[#fields + 1], values[#values + 1] = page[2][i], page[2][i + 1]
    end
  end
  return page[1], fields, values
end

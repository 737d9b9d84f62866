-- What belongs to the queue as a whole: its format number, tally, settings and outgoing messages.
--#include clock
--#include writes

local FORMAT = '1'
local MAX_BYTES = 1048576 -- of one reply, unless one document alone is larger
local SCHEDULED, WAITING, DONE, FAILED, CANCELLED, ABSENT = 1, 2, 3, 4, 5, 6

local meta = redis.call('HMGET', META, 'format', 'tally', 'settings')
if meta[1] and meta[1] ~= FORMAT then
  return redis.error_reply('FORMAT the queue is stored in format ' .. meta[1] .. ', and this release reads ' .. FORMAT)
end

local TALLY_LAYOUT = '<dddddddddddddddddddddddd'
local stored_tally = meta[2]
  or pack(TALLY_LAYOUT, 0, 0, 0, 0, 0, 0, NEVER, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0)
local tally
do
  local v = { unpack_from(TALLY_LAYOUT, stored_tally) }
  tally = {
    v[1], v[2], v[3], v[4], v[5], 0, -- documents by state; WAITING includes the running ones
    seq = v[6], -- the last number given to a document, or to a place in a line
    due = v[7], -- no timer fires before this
    ready = v[8], -- documents that could be claimed now
    ranked = v[9], -- entries in RANKED
    withdrawn = v[10], -- entries in WITHDRAWN
    running = v[11],
    lingering = v[12], -- runs that were taken away, whose code has not yet exited
    watched = v[13], -- entries in WATCHERS
    held_keys = v[14],
    gated_keys = v[15], -- keys that are paused or throttled
    kept_bytes = v[16], -- the size of the outcomes
    paused = v[17],
    closed_until = v[18], -- the end of a throttle
    starved = v[19], -- 1 if max_running has turned a consumer away
    next_beat = v[20], -- with no heartbeat by then, nobody could reach Redis
    resumed = v[21], -- when the last such gap ended
    -- How many entries were ever appended to each list. Counted from the tail, a position
    -- survives pops at the head, which makes it a cursor.
    [READY] = v[22], [DONE_LOG] = v[23], [CANCELLED_LOG] = v[24],
  }
end
local due_at_start = tally.due

local function save_tally()
  local t = tally
  local packed = pack(
    TALLY_LAYOUT, t[1], t[2], t[3], t[4], t[5], t.seq, t.due, t.ready, t.ranked, t.withdrawn,
    t.running, t.lingering, t.watched, t.held_keys, t.gated_keys, t.kept_bytes, t.paused,
    t.closed_until, t.starved, t.next_beat, t.resumed, t[READY], t[DONE_LOG], t[CANCELLED_LOG]
  )
  if packed ~= stored_tally then
    write('HSET', META, 'tally', packed)
    if not meta[1] then
      write('HSET', META, 'format', FORMAT)
    end
  end
end

-- What the latest consumer stored. Only what differs from the defaults is there.
local settings = meta[3] and cmsgpack.unpack(meta[3]) or {}

local function next_seq()
  tally.seq = tally.seq + 1
  return tally.seq
end

local function append(list, entry)
  tally[list] = tally[list] + 1
  write('RPUSH', list, entry)
end

local function wake_at(time)
  if time < tally.due then
    tally.due = time
  end
end

-- See timers.lua for the kinds.
local function set_timer(kind, subject, time)
  write('ZADD', TIMERS, time, kind .. subject)
  wake_at(time)
end

-- The members of a sorted set (all scores 0) that start with `prefix`, which UTF-8 text or a
-- big-endian number must follow: neither starts with the byte 255.
local function members_under(set, prefix, count, start)
  return call('ZRANGEBYLEX', set, start or '[' .. prefix, '(' .. prefix .. '\255', 'LIMIT', '0', count)
end

-- Most items of a batch carry the same options, so each distinct string is decoded once.
local decoded_options = {}
local function options_of(packed)
  local options = decoded_options[packed]
  if not options then
    options = cmsgpack.unpack(packed)
    decoded_options[packed] = options
  end
  return options
end

local TOKEN_SIZE = 14 -- of a consumer's or a waiter's name
local messages = {}

local function channel_of(token)
  return META .. ':' .. token
end

local function is_listening(token)
  return redis.call('PUBSUB', 'SHARDNUMSUB', channel_of(token))[2] > 0
end

local function tell(token, message)
  messages[#messages + 1] = { token, message }
end

local function tell_consumers(message)
  for _, consumer in ipairs(call('ZRANGE', CONSUMERS, '-1000', '-1')) do
    tell(consumer, message)
  end
end

-- Things that happened on the side, which the caller logs and counts.
local events = {}
local function report(event, doc)
  events[#events + 1] = { event, doc.id, doc.key, doc.attempts }
end

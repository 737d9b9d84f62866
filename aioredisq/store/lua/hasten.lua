#!lua flags=allow-oom
-- For `testing.drain`: ends the waits that only time would end. Throttles and rate windows go at
-- once. Scheduled documents become due, soonest first, when nothing else is ready or running.
--
-- ARGV: a cursor over TIMERS.
-- Returns: the next cursor, then { 1 } if anything runs or may yet run, or {}.
--#include commit
--#include timers

local BATCH = 200

local function open_queue()
  local was_closed = call('HDEL', META, 'window') == 1 or tally.closed_until > now
  tally.closed_until = 0
  return was_closed
end

local function open_keys(timers)
  for at = 1, #timers, 2 do
    local key = touch_key(timers[at]:sub(2))
    key.closed_until, key.window = 0, ''
    write('ZREM', TIMERS, timers[at])
  end
  return timers[1] ~= nil
end

local function promote_all()
  -- Those that wait for a dependency are scheduled for NEVER, and stay.
  local entries = call('ZRANGEBYLEX', SCHEDULE, '-', '(' .. pack('>I6', NEVER), 'LIMIT', '0', BATCH)
  for _, entry in ipairs(entries) do
    local id, seq, key, place = read_reference(entry, 7)
    local doc = find(id)
    write('ZREM', SCHEDULE, entry)
    if not doc then
      salvage(id, key, place, SCHEDULED)
    elseif doc.seq == seq then
      doc.born = math.min(doc.born, now)
      make_waiting(doc, now)
    end
  end
  return entries[1] ~= nil
end

run_timers()
local cursor, timers = unpack(call('ZSCAN', TIMERS, ARGV[1], 'MATCH', 'k*', 'COUNT', BATCH))
local has_opened = open_keys(timers)
if open_queue() or has_opened then
  has_opened = true
  tell_consumers('o')
end
advance_keys(salvage)
local is_busy = has_opened
  or tally.due <= now
  or tally.running + tally.lingering > 0
  or tally.paused == 0 and (tally.ready > 0 or promote_all())
commit()
return { cursor, is_busy and { 1 } or {} }

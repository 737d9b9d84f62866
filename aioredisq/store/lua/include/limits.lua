-- What may stand between a ready document and a consumer: pauses, throttles, rates, max_running.
--#include keys
--#include windows

local UNTIL_TOLD = 5000 -- a consumer that misses the message tries again after this long
local is_limited = settings.rate or settings.key_rate or settings.max_running
local is_throttling = false

local function queue_window()
  return slide(call('HGET', META, 'window') or '')
end

-- How many documents may be claimed; if none, also how long to wait. Under a limit nothing is
-- claimed ahead of need, so that a claim is a start.
local function allowance(needed, ahead)
  if tally.paused == 1 then
    return 0, UNTIL_TOLD
  elseif tally.closed_until > now then
    return 0, tally.closed_until - now
  elseif not is_limited then
    return needed + ahead
  end
  local allowed = needed
  if settings.max_running then
    local room = settings.max_running - tally.running - tally.lingering
    if room <= 0 then
      tally.starved = 1
      return 0, UNTIL_TOLD
    end
    allowed = math.min(allowed, room)
  end
  if settings.rate then
    local _, used, expiry = queue_window()
    if used >= settings.rate[1] then
      return 0, expiry - now
    end
    allowed = math.min(allowed, settings.rate[1] - used)
  end
  return allowed, 0
end

local function spend_allowance(count)
  if settings.rate and count > 0 then
    write('HSET', META, 'window', add_starts(queue_window(), count, settings.rate[2]))
  end
end

local function keys_need_checking()
  return settings.key_rate or settings.key_concurrency or tally.gated_keys > 0 or is_throttling
end

-- Counts the start against its key, or sends the document back to its line.
local function key_lets_start(doc)
  local key, rate = touch_key(doc.key), settings.key_rate
  local used, expiry
  if rate then
    key.window, used, expiry = slide(key.window)
    if used >= rate[1] then
      key.closed_until = math.max(key.closed_until, expiry)
    end
  end
  if is_gated(key) or key.holding > 0 then
    step_back(doc)
    set(doc, PARKED)
    return false
  end
  if rate then
    key.window = add_starts(key.window, 1, rate[2])
  end
  if key.frontier == unpack_from('>I7', doc.place) then
    key.cap = 9
  end
  return true
end

local function throttle(doc, time)
  local subject = doc.key == '' and tally or touch_key(doc.key)
  subject.closed_until = math.max(subject.closed_until, time)
  if not is_throttling then
    is_throttling = true
    tell_consumers('h')
  end
end

-- The moves between states. Each takes a document that is in no list or set but its key's line:
-- one that is new, has just been taken from somewhere, or has been through `take_out`.
--#include documents
--#include keys
--#include ready

local OUTCOME_OVERHEAD = 150 -- Redis's own bytes for a hash entry and a log entry
local KEY_OVERHEAD = 110 -- a key's counts last as long as its outcomes

local function set_state(doc, state)
  local old = doc.state
  tally[old] = tally[old] - 1
  tally[state] = tally[state] + 1
  if doc.key ~= '' then
    local key = touch_key(doc.key)
    key[old] = key[old] > 0 and key[old] - 1 or 0 -- a salvaged document's state is a guess
    key[state] = key[state] + 1
  end
  doc.state = state
  save(doc)
end

local function make_waiting(doc, since)
  set_state(doc, WAITING)
  doc.since, doc.flags = since, bor(doc.flags, WAS_WAITING)
  if doc.key == '' or has(doc, ADMITTED) then
    enqueue(doc)
  else
    local key = key_cache[doc.key]
    if is_sole_candidate(key) then
      admit(doc, key)
    end
  end
end

local function schedule_entry(doc)
  return pack('>I6', doc.since) .. reference_to(doc)
end

local function make_due_at(doc, time)
  if time <= now then
    return make_waiting(doc, now)
  end
  set_state(doc, SCHEDULED)
  set(doc, WAS_SCHEDULED)
  doc.since = time
  write('ZADD', SCHEDULE, '0', schedule_entry(doc))
  wake_at(time)
end

local function drop_deadline(doc)
  if has(doc, EXPIRES) then
    clear(doc, EXPIRES)
    save(doc)
    write('ZREM', TIMERS, 'x' .. doc.id)
  end
end

-- What every end has in common, for better or worse. Dependents hear of it through a timer,
-- since there may be any number of them.
local function wind_up(doc, succeeded)
  if doc.key ~= '' and (doc.state <= WAITING or has(doc, HOLDING)) then -- it is in its line
    leave_line(doc)
    if has(doc, HOLDING) then
      unhold_key(doc)
    end
  end
  if has(doc, PARENT + BLOCKED + SUCCESSOR + EXPIRES) then
    if has(doc, PARENT) then
      set_timer(succeeded and 'd' or 'c', attachment(doc, PARENT), now)
    end
    drop_deadline(doc)
    drop_successor(doc)
    detach(doc, PARENT + BLOCKED)
  end
end

local function outcome_size(doc)
  local size = OUTCOME_OVERHEAD + 2 * #doc.id + #doc.label + body_size(doc)
  if doc.key ~= '' then
    size = size + KEY_OVERHEAD + 2 * #doc.key
  end
  if has(doc, ERROR + PROGRESS) then
    for _, kind in ipairs({ ERROR, PROGRESS }) do
      size = size + (has(doc, kind) and call('HSTRLEN', ATTACHMENTS, string.char(kind) .. doc.id) or 0)
    end
  end
  return size
end

local function keep_outcome(doc, state, log)
  set_state(doc, state)
  doc.since = now
  tally.kept_bytes = tally.kept_bytes + outcome_size(doc)
  append(log, pack('>I6I7c0', now, doc.seq, doc.id))
end

local function complete(doc, label, result)
  wind_up(doc, true)
  detach(doc, ERROR)
  set_body(doc, label, result)
  keep_outcome(doc, DONE, DONE_LOG)
end

local function cancel(doc, reason)
  wind_up(doc, false)
  if reason then
    attach(doc, ERROR, reason)
  end
  keep_outcome(doc, CANCELLED, CANCELLED_LOG)
end

local function failed_entry(doc)
  return pack('>I7', doc.seq) .. doc.id
end

local function fail(doc, reason, hold)
  drop_deadline(doc)
  if doc.key ~= '' then
    if hold then
      hold_key(doc)
      report('held', doc)
    else
      leave_line(doc)
    end
    write('ZADD', FAILED_BY_KEY, '0', key_named(doc.key).prefix .. failed_entry(doc))
  end
  set_state(doc, FAILED)
  doc.since = now
  attach(doc, ERROR, reason)
  write('ZADD', FAILED_SET, '0', failed_entry(doc))
end

local function erase(doc)
  wind_up(doc, false)
  drop_body(doc)
  detach(doc, ERROR + PROGRESS)
  set_state(doc, ABSENT)
  docs[doc.id] = nil
end

local function new_document(id, key, pushed)
  local doc = {
    id = id, state = ABSENT, flags = 0, crashes = 0, priority = 0, attempts = 0, seq = next_seq(),
    pushed = pushed, born = pushed, since = pushed, started = 0, key = key, place = '', label = '',
    body = '', body_at = 1,
  }
  docs[id] = doc
  return doc
end

local function fail_as_missing(doc)
  report('missing', doc)
  fail(doc, failure('MissingDocument', 'its body was deleted from Redis'), false)
end

-- Stands in for a record that was deleted by hand, so that its loss is seen and its key moves on.
local function salvage(id, key, place, state, flags)
  local doc = new_document(id, key, now)
  doc.place, doc.state, doc.flags = place, state or WAITING, flags or 0
  fail_as_missing(doc)
end

#!lua flags=allow-oom
-- Counts the documents of the queue, or of one key.
--
-- ARGV: the key or ''.
-- Returns: scheduled, waiting, processing, done, failed, cancelled, ready, held keys, the age in
--          milliseconds of the oldest ready document, 1 if paused or 0, and how many documents
--          have ever been done.
--#include commit
--#include roster
--#include timers

local LOOK_AHEAD = 100

-- When the first live document among `entries` became ready.
local function first_ready_since(entries, offset)
  for _, entry in ipairs(entries) do
    if entry ~= BELL then
      local id, seq = read_reference(entry, offset)
      local doc = find(id)
      if doc and doc.seq == seq and doc.state == WAITING then
        return doc.since
      end
    end
  end
  return now
end

local function oldest_ready_since()
  flush_returned()
  local since = first_ready_since(call('LRANGE', READY, '0', math.min(tally.withdrawn + 1, LOOK_AHEAD)), 1)
  for level = 0, tally.ranked > 0 and 18 or -1 do
    local members = members_under(RANKED, string.char(level), math.min(tally.withdrawn + 1, 10))
    since = math.min(since, first_ready_since(members, RANK_SIZE + 1))
  end
  return since
end

-- The documents that a reaper would take back now. With no consumer running, an autoscaler must
-- still see them. Past the first pages this is a lower bound.
local function count_abandoned()
  local forfeits, count, cursor = {}, 0, '0'
  for _, name in ipairs(tally.running > 0 and suspects(100) or {}) do
    local consumer = read_consumer(name)
    forfeits[name] = consumer and forfeit_of(consumer, math.huge)
  end
  for _ = 1, next(forfeits) and 4 or 0 do
    local fields, stamps
    cursor, fields, stamps = scan_runs('', cursor)
    load(fields)
    for i, field in ipairs(fields) do
      local doc, forfeit = docs[field], forfeits[stamps[i]:sub(1, TOKEN_SIZE)]
      if doc and (forfeit == 'all' or forfeit and doc.key == '') then
        count = count + 1
      end
    end
    if cursor == '0' then
      break
    end
  end
  return count
end

local function count_queue()
  local overdue = tally.due > now and 0 or call('ZLEXCOUNT', SCHEDULE, '-', '(' .. pack('>I6', now + 1))
  overdue = overdue + call('ZCOUNT', TICKS, '-inf', now) -- only a consumer can fire them
  return tally, tally.running, tally.ready + overdue + count_abandoned(), tally.held_keys, oldest_ready_since()
end

local function count_key(key)
  local ids, running, ready, since = {}, 0, 0, now
  for i, member in ipairs(members_under(LINES, key.prefix, key.admitted + LOOK_AHEAD)) do
    ids[i] = member:sub(#key.prefix + PLACE_SIZE + 1)
  end
  load_with_owners(ids)
  for _, id in ipairs(ids) do
    local doc = docs[id]
    if owners[id] then
      running = running + 1
    elseif doc and doc.state == WAITING and has(doc, ADMITTED) and not is_gated(key) then
      ready, since = ready + 1, math.min(since, doc.since)
    end
  end
  return key, running, ready, math.min(key.holding, 1), since
end

run_timers()
advance_keys(salvage)
local subject, running, ready, held, since
if ARGV[1] == '' then
  subject, running, ready, held, since = count_queue()
else
  subject, running, ready, held, since = count_key(key_named(ARGV[1]))
end
if tally.paused == 1 then
  ready, since = 0, now
end
commit()
return {
  subject[SCHEDULED], subject[WAITING] - running, running, subject[DONE], subject[FAILED],
  subject[CANCELLED], ready, held, math.max(now - since, 0), subject.paused, tally[DONE_LOG],
}

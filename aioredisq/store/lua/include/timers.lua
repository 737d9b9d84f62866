-- Everything that time alone sets off. SCHEDULE holds documents behind their due time. TIMERS
-- holds the rest by score, each behind a letter: x, a document's deadline; k, a key to look at
-- again; d and c, the dependents of a parent that is done or cancelled.
--#include dependencies

local TIMER_BUDGET = 300 -- documents in one script
local BYTES_A_DOCUMENT = 256 -- one with a long id or key counts as several

local function promote_due(budget)
  local entries = call('ZRANGEBYLEX', SCHEDULE, '-', '(' .. pack('>I6', now + 1), 'LIMIT', '0', budget)
  if not entries[1] then
    return 0
  end
  local ids, spent = {}, 0
  for i = 1, #entries do
    ids[i], spent = read_reference(entries[i], 7), spent + math.ceil(#entries[i] / BYTES_A_DOCUMENT)
    if spent >= budget then
      break
    end
  end
  call('ZREMRANGEBYRANK', SCHEDULE, '0', #ids - 1)
  load(ids)
  load_keys_of(ids)
  for i = 1, #ids do
    local id, seq, key, place = read_reference(entries[i], 7)
    local doc = docs[id]
    if not doc then
      salvage(id, key, place, SCHEDULED)
    elseif doc.seq == seq then
      make_waiting(doc, doc.since)
    end
  end
  return spent
end

local function cancel_as_expired(doc)
  cancel(doc, failure('Expired', 'it had not started by its deadline'))
end

local function expire(doc)
  if owner_of(doc.id) then
    -- Claimed, but it may yet be handed back unstarted.
    write('ZADD', TIMERS, now + 1000, 'x' .. doc.id)
    set(doc, OVERDUE)
    save(doc)
  else
    take_out(doc)
    cancel_as_expired(doc)
  end
end

local function fire_timers(budget)
  local timers, spent = call('ZRANGEBYSCORE', TIMERS, '-inf', now, 'LIMIT', '0', budget), 0
  for _, timer in ipairs(timers) do
    if spent >= budget then
      break
    end
    local kind, subject = timer:sub(1, 1), timer:sub(2)
    write('ZREM', TIMERS, timer)
    spent = spent + 1
    if kind == 'k' then
      touch_key(subject)
    elseif kind == 'x' then
      local doc = find(subject)
      if doc and has(doc, EXPIRES) then
        expire(doc)
      end
    else
      local share = budget - spent + 1
      local resolved = resolve_dependents(subject, kind == 'd', share)
      spent = spent + resolved
      if resolved == share then
        set_timer(kind, subject, now)
      end
    end
  end
  return spent
end

local function run_timers()
  local budget = TIMER_BUDGET
  while tally.due <= now and budget > 0 do
    budget = budget - fire_timers(math.ceil(budget / 2))
    budget = budget - promote_due(math.max(budget, 1)) - 5 -- a round has a cost of its own
    local entry = call('ZRANGE', SCHEDULE, '0', '0')[1]
    local timer = call('ZRANGE', TIMERS, '0', '0', 'WITHSCORES')[2]
    tally.due = math.min(entry and unpack_from('>I6', entry) or NEVER, tonumber(timer) or NEVER)
  end
end

-- Dropping old outcomes. Each log lists (time, seq, id), oldest first; an entry outlives its
-- document if that was deleted or replaced.
--#include runs

local DAY, DEFAULT_KEEP_BYTES = 86400000, 67108864
local SAFE_AGE = 60000 -- younger outcomes stay, whatever their size, so that waiters can fetch them
local STALE_ENTRY_BYTES = 40
local TRIM_BUDGET = 300

local function read_log_entry(entry)
  local time, seq, rest = unpack_from('>I6I7', entry)
  return entry:sub(rest), seq, time
end

local function drop_outcome(doc)
  take_out(doc)
  erase(doc)
end

-- Returns whether there may be more to drop, and how many entries went.
local function trim(is_full)
  local logs = { DONE_LOG, CANCELLED_LOG }
  local logged = call('LLEN', DONE_LOG) + call('LLEN', CANCELLED_LOG)
  if logged == 0 then
    return false, 0
  end
  local stale = logged - tally[DONE] - tally[CANCELLED]
  local function must_go(entry)
    local age = now - unpack_from('>I6', entry)
    return is_full
      or age >= (settings.keep or DAY)
      or age >= SAFE_AGE and tally.kept_bytes + stale * STALE_ENTRY_BYTES > (settings.keep_bytes or DEFAULT_KEEP_BYTES)
  end

  local entries = {}
  for _, log in ipairs(logs) do
    local oldest = call('LINDEX', log, '0')
    for _, entry in ipairs(oldest and must_go(oldest) and call('LRANGE', log, '0', TRIM_BUDGET - 1) or {}) do
      local id, seq, time = read_log_entry(entry)
      entries[#entries + 1] = { entry = entry, log = log, id = id, seq = seq, order = time * 1024 + #entries }
    end
  end
  table.sort(entries, function(a, b) return a.order < b.order end)
  local ids = {}
  for i = 1, math.min(#entries, TRIM_BUDGET) do
    ids[i] = entries[i].id
  end
  load(ids)
  load_keys_of(ids)

  local dropped, total = { [DONE_LOG] = 0, [CANCELLED_LOG] = 0 }, 0
  while total < #ids and must_go(entries[total + 1].entry) do
    total = total + 1
    local entry = entries[total]
    local doc = docs[entry.id]
    dropped[entry.log] = dropped[entry.log] + 1
    if doc and doc.seq == entry.seq then
      drop_outcome(doc)
    else
      stale = stale - 1
    end
  end
  for log, count in pairs(dropped) do
    if count > 0 then
      call('LTRIM', log, count, '-1')
    end
  end
  return total == TRIM_BUDGET, total
end

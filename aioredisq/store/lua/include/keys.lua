-- Order per key.
--
-- LINES holds each key's unfinished documents, by place. A document reaches the ready list only
-- once it is admitted to one of its key's slots, and keeps the slot through its retries.
--#include documents
--#include ready
--#include windows

local KEY_LAYOUT, KEY_WRITING = '>iiiiiiiiBI6bI7', '>iiiiiiiiBI6bI7c0'
local UNUSED_KEY = pack(KEY_LAYOUT, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 9, 0)
local PLACE_SIZE = 7
local MAX_ADMISSIONS = 600 -- in one script; a timer picks up the rest

local key_records, key_cache = {}, {}
local touched_keys, stirred_keys = {}, {}

local function is_gated(key)
  return key.paused == 1 or key.closed_until > 0
end

local function load_keys(names)
  local fetched = fetch(KEY_STATES, names, key_records)
  for i = 1, #fetched do
    local name = fetched[i]
    local record = key_records[name] or UNUSED_KEY
    local scheduled, waiting, done, failed, cancelled, admitted, lingering, holding, paused, closed_until, cap, frontier, rest =
      unpack_from(KEY_LAYOUT, record)
    key_cache[name] = {
      scheduled, waiting, done, failed, cancelled, 0,
      name = name,
      prefix = pack('>I2c0', #name, name), -- of its members in sorted sets
      admitted = admitted, lingering = lingering, holding = holding, paused = paused,
      closed_until = closed_until, -- by a throttle or its rate
      cap = cap, -- the priority of its last admitted document, which the next must not overtake
      frontier = frontier, -- every place up to this one is admitted; 0 if that is not known
      window = record:sub(rest),
      was_gated = paused == 1 or closed_until > 0,
      touched = false, stirred = false,
    }
  end
end

local function load_keys_of(ids)
  local names, count = {}, 0
  for i = 1, #ids do
    local doc = docs[ids[i]]
    if doc and doc.key ~= '' then
      count = count + 1
      names[count] = doc.key
    end
  end
  if count > 0 then
    load_keys(names)
  end
end

local function key_named(name)
  if not key_cache[name] then
    load_keys({ name })
  end
  return key_cache[name]
end

-- For a key that is about to change: it will be advanced and saved.
local function touch_key(name)
  local key = key_cache[name] or key_named(name)
  if not key.stirred then
    key.stirred = true
    stirred_keys[#stirred_keys + 1] = key
    if not key.touched then
      key.touched = true
      touched_keys[#touched_keys + 1] = key
    end
  end
  return key
end

local function free_slots(key)
  if key.holding > 0 or key.paused == 1 or key.closed_until > 0 then
    return 0
  end
  return (settings.key_concurrency or 1) - key.admitted - key.lingering
end

-- Whether the key's one waiting document can be admitted with no look at its line.
local function is_sole_candidate(key)
  return key[WAITING] == 1 and key[SCHEDULED] == 0 and free_slots(key) > 0
end

-- At the back, unless a place is given.
local function join_line(doc, place)
  local key = touch_key(doc.key)
  if place then
    key.frontier = 0
  end
  doc.place = place or pack('>I7', next_seq())
  write('ZADD', LINES, '0', key.prefix .. doc.place .. doc.id)
end

local function admit(doc, key)
  local priority = key.admitted == 0 and doc.priority or math.min(doc.priority, key.cap)
  key.admitted, key.cap, key.frontier = key.admitted + 1, priority, unpack_from('>I7', doc.place)
  doc.priority = priority -- for whenever it is put back, too
  local parked = band(doc.flags, PARKED)
  if parked == PARKED then
    enqueue_first(doc)
  else
    doc.since = now
    enqueue(doc)
  end
  doc.flags = doc.flags - parked + ADMITTED
  save(doc)
end

-- The document gives up its slot and keeps its place.
local function step_back(doc)
  local key = touch_key(doc.key)
  key.admitted, key.frontier = key.admitted - 1, 0
  clear(doc, ADMITTED)
  save(doc)
end

local function leave_line(doc)
  local key = touch_key(doc.key)
  local flags = band(doc.flags, ADMITTED + PARKED) -- never both
  if flags == ADMITTED then
    key.admitted = key.admitted - 1
  end
  doc.flags = doc.flags - flags
  write('ZREM', LINES, key.prefix .. doc.place .. doc.id)
end

local function hold_key(doc)
  local key = touch_key(doc.key)
  tally.held_keys = tally.held_keys + (key.holding == 0 and 1 or 0)
  key.holding = key.holding + 1
  set(doc, HOLDING)
  write('ZADD', HELD, '0', key.prefix .. doc.id)
end

local function unhold_key(doc)
  local key = touch_key(doc.key)
  key.holding = key.holding - 1
  tally.held_keys = tally.held_keys - (key.holding == 0 and 1 or 0)
  clear(doc, HOLDING)
  write('ZREM', HELD, key.prefix .. doc.id)
end

local function next_in_line(key, slots)
  if key.frontier > 0 then
    local count = slots == 1 and '1' or slots -- Redis is slow to format a number
    return members_under(LINES, key.prefix, count, pack('>c1c0I7', '[', key.prefix, key.frontier + 1))
  end
  return members_under(LINES, key.prefix, key.admitted + slots)
end

local admissions = 0

-- Fills the free slots of every key that has changed, in line order, stopping at a document that
-- is not due. `salvage(id, key, place)` is called for an entry whose record is missing.
local function advance_keys(salvage)
  while stirred_keys[1] do
    local keys, lines, ids = stirred_keys, {}, {}
    stirred_keys = {}
    for i = 1, #keys do
      local key = keys[i]
      key.stirred = false
      if key.closed_until <= now then
        key.closed_until = 0
      end
      local slots = key[WAITING] > 0 and free_slots(key) or 0
      if slots > 0 and admissions >= MAX_ADMISSIONS then
        set_timer('k', key.name, now)
      elseif slots > 0 then
        lines[i] = next_in_line(key, slots)
        admissions = admissions + #lines[i]
        for j = 1, #lines[i] do
          ids[#ids + 1] = lines[i][j]:sub(#key.prefix + PLACE_SIZE + 1)
        end
      end
    end
    load(ids)
    local before = 0
    for i = 1, #keys do
      local key = keys[i]
      local line = lines[i]
      if line then
        for j = 1, #line do
          local doc = docs[ids[before + j]]
          if not doc then
            salvage(ids[before + j], key.name, line[j]:sub(#key.prefix + 1, #key.prefix + PLACE_SIZE))
          elseif has(doc, ADMITTED) then
            key.frontier = unpack_from('>I7', doc.place)
          elseif doc.state == WAITING and free_slots(key) > 0 then
            admit(doc, key)
          else
            break
          end
        end
        before = before + #line
      end
    end
  end
end

local function save_keys()
  local unused = {}
  for i = 1, #touched_keys do
    local key = touched_keys[i]
    local is_idle = key[SCHEDULED] + key[WAITING] + key.holding == 0
    if is_idle then
      key.cap, key.frontier, key.window = 9, 0, slide(key.window)
    end
    if key.closed_until > 0 then
      set_timer('k', key.name, key.closed_until)
    elseif is_idle and key.window ~= '' then
      set_timer('k', key.name, last_expiry(key.window))
    end
    tally.gated_keys = tally.gated_keys + (is_gated(key) and 1 or 0) - (key.was_gated and 1 or 0)
    local record = pack(
      KEY_WRITING, key[1], key[2], key[3], key[4], key[5], key.admitted, key.lingering,
      key.holding, key.paused, key.closed_until, key.cap, key.frontier, key.window
    )
    if record == UNUSED_KEY then
      unused[#unused + 1] = key.name
    elseif record ~= key_records[key.name] then
      write('HSET', KEY_STATES, key.name, record)
    end
  end
  for _, name in ipairs(unused) do
    write('HDEL', KEY_STATES, name)
  end
end

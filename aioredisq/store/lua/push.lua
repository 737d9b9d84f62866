#!lua
-- Stores a batch of documents. Redis refuses this script, whole, when it is full.
--
-- ARGV: sender, batch number, the sender's max_waiting or 0, then (id, key, options, body) each.
-- Returns a byte for each document, then in 7 bytes a seq below that of all the new ones:
--   s  stored            i  ignored: the id is in use     d  refused: the id is in use
--   f  refused: no room  u  refused: an unknown parent    c  refused: it could depend on itself
--   -  not tried, because the same caller's previous document was refused
--#include queue
--#include receipts

local FIRST, STRIDE = 4, 4
local sender, number = ARGV[1], ARGV[2]
local max_waiting = ARGV[3] ~= '0' and tonumber(ARGV[3]) or settings.max_waiting
local reply = earlier_reply(META, sender, number)

--#include push_plain

--#include commit
--#include create

local function refusal_of_parents(id, old, parent_ids)
  if old and has(old, PARENT) then
    return 'c'
  end
  load(parent_ids)
  for _, parent_id in ipairs(parent_ids) do
    if not docs[parent_id] then
      return 'u'
    elseif parent_id == id then
      return 'c'
    end
  end
end

local function push(id, key, options, at)
  local old = docs[id]
  if old then
    local is_running = owner_of(id)
    if options.if_exists == 'ignore' then
      return 'i'
    elseif not options.if_exists or is_running and options.if_exists == 'replace' then
      return 'd'
    elseif is_running then
      set_successor(old, key, ARGV[at + 2], ARGV[at + 3])
      return 's'
    end
  end
  if max_waiting and not (old and old.state <= WAITING)
    and (options.yields or tally[SCHEDULED] + tally[WAITING] - tally.running >= max_waiting) then
    return 'f'
  end
  local refusal = options.depends_on and refusal_of_parents(id, old, options.depends_on)
  if refusal then
    return refusal
  end
  if old then
    take_out(old)
  end
  create(id, key, options, ARGV[at + 3], now, old)
  return 's'
end

local function push_all()
  local chosen_ids = {}
  for at = FIRST, #ARGV, STRIDE do
    if options_of(ARGV[at + 2]).chosen_id then
      chosen_ids[#chosen_ids + 1] = ARGV[at]
    end
  end
  if chosen_ids[1] then
    load(chosen_ids) -- a generated id is new, and needs no lookup
  end
  load_pushed_keys()

  local floor, verdicts, count, verdict = tally.seq, {}, 0, 's'
  for at = FIRST, #ARGV, STRIDE do
    local id, options = ARGV[at], options_of(ARGV[at + 2])
    if options.chained and verdict ~= 's' and verdict ~= 'i' then
      verdict = '-'
    else
      verdict = push(id, ARGV[at + 1], options, at)
    end
    if options.watcher and verdict == 's' then
      if not options.chosen_id then
        watchers[id] = false
      end
      watch(id, options.watcher, 'o')
    end
    count = count + 1
    verdicts[count] = verdict
  end
  return table.concat(verdicts) .. pack('>I7', floor)
end

if not reply then
  reply = push_all()
  save_receipt(META, sender, number, reply)
end
drop_unused_uploads(FIRST, 3)
commit()
return reply

-- push.lua's short cut for a batch of documents with generated ids and no options but a key, a
-- priority or a waiter. It stores what `create` would, without building the documents as tables,
-- and ends the script before the functions of the other features are built.
--#include layout
--#include ranks

local function is_plain_batch()
  local has_keys, checked = false, nil
  for at = FIRST, #ARGV, STRIDE do
    local packed = ARGV[at + 2]
    if packed ~= checked and not options_of(packed).plain then
      return false
    end
    checked, has_keys = packed, has_keys or ARGV[at + 1] ~= ''
  end
  return not (has_keys and settings.key_concurrency), has_keys
end

-- `line_up(id, key, seq, priority)` returns a keyed document's place, and whether it is admitted.
local function push_plain(line_up)
  local args, floor, seq, count, listed = ARGV, tally.seq, tally.seq, 0, 0
  local fields, references = { 'HSET', DOCS }, { 'RPUSH', READY }
  for at = FIRST, #args, STRIDE do
    local id, key, options = args[at], args[at + 1], decoded_options[args[at + 2]]
    local flags, place, is_ready, label = WAS_WAITING, '', true, options.label
    local body, priority = args[at + 3], options.priority or 0
    seq, count = seq + 1, count + 1
    if #body > INLINE_BYTES or #body == STUB_SIZE then
      body, flags = place_body(id, body, flags)
    end
    if key ~= '' then
      place, is_ready = line_up(id, key, seq, priority)
      flags = is_ready and flags + ADMITTED or flags
    end
    fields[2 * count + 1] = id
    fields[2 * count + 2] = pack(
      RECORD_WRITING, WAITING, flags, 0, priority, 0, seq, now, now, now, 0,
      #key, key, #place, place, #label, label, body
    )
    if is_ready then
      local reference = pack(REFERENCE_WRITING, seq, #key, key, #place, place, id)
      if priority == 0 then
        listed = listed + 1
        references[listed + 2] = reference
      else
        tally.ready = tally.ready + 1
        add_ranked(reference, priority, seq)
      end
    end
    if options.watcher then
      tally.watched = tally.watched + 1
      write('HSET', WATCHERS, id, options.watcher .. 'o')
    end
  end
  redis.call(unpack(fields))
  if listed > 0 then
    redis.call(unpack(references))
  else
    ring_bell()
  end
  tally.seq, tally.ready, tally[READY] = seq, tally.ready + listed, tally[READY] + listed
  tally[WAITING] = tally[WAITING] + count
  return string.rep('s', count) .. pack('>I7', floor)
end

local function commit_plain(verdicts)
  save_receipt(META, sender, number, verdicts)
  save_tally()
  flush_all()
  return verdicts
end

local is_plain, has_keys
if not reply and not max_waiting then
  is_plain, has_keys = is_plain_batch()
end
if is_plain and not has_keys then
  return commit_plain(push_plain())
end

--#include keys

local function load_pushed_keys()
  local names = {}
  for at = FIRST + 1, #ARGV, STRIDE do
    if ARGV[at] ~= '' then
      names[#names + 1] = ARGV[at]
    end
  end
  load_keys(names)
end

if is_plain then
  load_pushed_keys()
  local verdicts = push_plain(function(id, name, seq, priority)
    local key, place = touch_key(name), pack('>I7', seq)
    write('ZADD', LINES, '0', key.prefix .. place .. id)
    key[WAITING] = key[WAITING] + 1
    if is_sole_candidate(key) then
      key.admitted, key.cap, key.frontier = 1, priority, seq
      return place, true
    end
    return place, false
  end)
  save_keys()
  return commit_plain(verdicts)
end

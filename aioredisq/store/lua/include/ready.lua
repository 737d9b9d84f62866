-- The documents that could be claimed now.
--
-- READY is a list of references at priority 0, and RANKED has the others. BLMOVE takes from READY
-- to LANDING only to wake a consumer: the next claim or heartbeat, anyone's, moves the entry back.
--#include documents
--#include ranks

local returned = {}
local had_ranked = tally.ranked > 0
local sweep_depth = 0 -- how far to look for withdrawn entries at the heads

local function enqueue(doc)
  tally.ready = tally.ready + 1
  if doc.priority == 0 then
    append(READY, reference_to(doc))
  else
    add_ranked(reference_to(doc), doc.priority, next_seq())
  end
end

local function enqueue_first(doc)
  tally.ready = tally.ready + 1
  if doc.priority == 0 then
    returned[#returned + 1] = { doc.seq, reference_to(doc) }
  else
    add_ranked(reference_to(doc), doc.priority, 0)
  end
end

-- Documents that return together keep their push order.
local function flush_returned()
  if returned[1] then
    table.sort(returned, function(a, b) return a[1] > b[1] end)
    for _, entry in ipairs(returned) do
      write('LPUSH', READY, entry[2])
    end
    returned = {}
  end
end

local function return_landed()
  while call('LMOVE', LANDING, READY, 'RIGHT', 'LEFT') do
  end
end

-- Removing an entry from a long list is slow, so it stays there, marked to be skipped.
local function withdraw(doc)
  tally.ready = tally.ready - 1
  tally.withdrawn = tally.withdrawn + 1
  sweep_depth = sweep_depth + 4
  write('SADD', WITHDRAWN, reference_to(doc))
end

local function was_withdrawn(reference)
  local found = call('SREM', WITHDRAWN, reference)
  tally.withdrawn = tally.withdrawn - found
  sweep_depth = found == 1 and 500 or sweep_depth -- they come in runs
  return found == 1
end

-- Unmarks the withdrawn references at the start of a list of them. Returns how many.
local function forget_withdrawn(references)
  local marks, count = references[1] and call('SMISMEMBER', WITHDRAWN, unpack(references)) or {}, 0
  while marks[count + 1] == 1 do
    count = count + 1
    write('SREM', WITHDRAWN, references[count])
  end
  tally.withdrawn = tally.withdrawn - count
  return count
end

local function drop_withdrawn_heads(depth)
  call('LTRIM', READY, forget_withdrawn(call('LRANGE', READY, '0', depth - 1)), '-1')
  local references = tally.ranked > 0 and call('ZRANGE', RANKED, '0', depth - 1) or {}
  for i, member in ipairs(references) do
    references[i] = member:sub(RANK_SIZE + 1)
  end
  local count = forget_withdrawn(references)
  if count > 0 then
    tally.ranked = tally.ranked - call('ZREMRANGEBYRANK', RANKED, '0', count - 1)
  end
end

local function tidy_ready()
  flush_returned()
  if tally.ready == 0 and (tally.withdrawn > 0 or had_ranked or tally.ranked > 0) then
    for _, key in ipairs({ READY, LANDING, RANKED, WITHDRAWN }) do
      call('UNLINK', key)
    end
    tally.ranked, tally.withdrawn = 0, 0
  elseif tally.withdrawn > 0 and sweep_depth > 0 then
    drop_withdrawn_heads(math.min(sweep_depth, tally.withdrawn, 500))
  end
  ring_bell()
end

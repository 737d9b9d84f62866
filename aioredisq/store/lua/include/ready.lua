-- The documents that could be claimed now.
--
-- READY is a list of references at priority 0. RANKED is a sorted set of the others, each behind
-- a level byte and a turn number. BLMOVE takes from READY to LANDING only to wake a consumer: the
-- next claim or heartbeat, anyone's, moves the entry back.
--#include documents

local BELL = '' -- stands in READY for work in RANKED, since consumers block on READY alone
local RANK_SIZE = 8
local returned = {}

local function rank_of(priority, turn)
  return pack('>BI7', 9 - priority, turn)
end

local function enqueue(doc, priority)
  tally.ready = tally.ready + 1
  if priority == 0 then
    append(READY, reference_to(doc))
  else
    tally.ranked = tally.ranked + 1
    write('ZADD', RANKED, '0', rank_of(priority, next_seq()) .. reference_to(doc))
  end
end

local function enqueue_first(doc, priority)
  tally.ready = tally.ready + 1
  if priority == 0 then
    returned[#returned + 1] = { doc.seq, reference_to(doc) }
  else
    tally.ranked = tally.ranked + 1
    write('ZADD', RANKED, '0', rank_of(priority, 0) .. reference_to(doc))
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
  write('SADD', WITHDRAWN, reference_to(doc))
end

local function was_withdrawn(reference)
  local found = call('SREM', WITHDRAWN, reference)
  tally.withdrawn = tally.withdrawn - found
  return found == 1
end

local function tidy_ready()
  flush_returned()
  if tally.ready == 0 and tally.withdrawn > 0 then
    for _, key in ipairs({ READY, LANDING, RANKED, WITHDRAWN }) do
      call('UNLINK', key)
    end
    tally.ranked, tally.withdrawn = 0, 0
  elseif tally.ranked > 0 and call('LLEN', READY) == 0 then
    append(READY, BELL)
  end
end

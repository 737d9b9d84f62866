-- RANKED is a sorted set of references to ready documents with a priority, each behind a level
-- byte and a turn number.
--#include queue

local BELL = '' -- stands in READY for work in RANKED, since consumers block on READY alone
local RANK_SIZE = 8

local function rank_of(priority, turn)
  return pack('>BI7', 9 - priority, turn)
end

local function add_ranked(reference, priority, turn)
  tally.ranked = tally.ranked + 1
  write('ZADD', RANKED, '0', rank_of(priority, turn) .. reference)
end

local function ring_bell()
  if tally.ranked > 0 and call('LLEN', READY) == 0 then
    append(READY, BELL)
  end
end

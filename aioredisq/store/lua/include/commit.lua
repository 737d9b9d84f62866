-- The last step of every script: moves keys on, writes what changed, then tells who should know.
--#include lifecycle
--#include watchers

local NEAR = 2000 -- consumers learn of later timers from their heartbeats

local function commit()
  advance_keys(salvage)
  tidy_ready()
  if tally.watched > 0 then
    notify_watchers()
  end
  save_documents()
  if touched_keys[1] then
    save_keys()
  end
  if tally.due < due_at_start and tally.due < now + NEAR then
    tell_consumers('t' .. math.max(tally.due - now, 0))
  end
  if tally.starved == 1 and tally.running + tally.lingering < (settings.max_running or math.huge) then
    tally.starved = 0
    tell_consumers('o')
  end
  save_tally()
  flush_all()
  for i = 1, #messages do
    -- Messages are hints, so a refused one must not fail a script that has already written.
    redis.pcall('SPUBLISH', channel_of(messages[i][1]), messages[i][2])
  end
end

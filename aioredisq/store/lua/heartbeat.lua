#!lua flags=allow-oom
-- Renews a consumer's lease, and does a bounded share of the queue's housekeeping: reaping,
-- timers and trimming.
--
-- ARGV: consumer, lease, the interval between its beats, how long it has been connected, its
--       description, its settings, '1' if it is starting (its settings then replace the queue's),
--       '1' if it is subscribed to its channel, '1' if it is new or its own loop made it late,
--       the server's run id.
-- Returns: 1 if the consumer was not a member until now, or 0; the milliseconds until there is
--          more housekeeping; 1 if outcomes are kept, or 0; 1 if a recurring document is due, or
--          0; how many consumers there are; events.
--#include commit
--#include reaping
--#include retention
--#include timers

local name, lease, interval, connected_for = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])

local function drop_dead_watchers()
  local ids, listening, budget = call('HRANDFIELD', WATCHERS, '20'), {}, 1000
  fetch(WATCHERS, ids, watchers)
  for _, id in ipairs(ids) do
    local entry, kept, at = watchers[id], {}, 1
    while at < #entry and budget > 0 do
      local token = entry:sub(at, at + TOKEN_SIZE - 1)
      if listening[token] == nil then
        listening[token] = is_listening(token)
      end
      kept[#kept + 1] = listening[token] and entry:sub(at, at + TOKEN_SIZE) or nil
      at, budget = at + TOKEN_SIZE + 1, budget - 1
    end
    local left = entry:sub(at) .. table.concat(kept) -- the unchecked come first next time
    if left ~= entry then
      set_watchers(id, left ~= '' and left)
    end
  end
end

local function first_score(set)
  return tonumber(call('ZRANGE', set, '0', '0', 'WITHSCORES')[2]) or NEVER
end

if ARGV[6] ~= meta[3] and (ARGV[7] == '1' or not meta[3]) then
  settings = cmsgpack.unpack(ARGV[6])
  write('HSET', META, 'settings', ARGV[6])
  tell_consumers('o')
end

local was_member = may_claim(name)
local consumer = new_consumer(name, ALIVE, lease, tonumber(ARGV[8]), ARGV[5])
save_consumer(consumer, now + math.min(lease, GONE_AFTER))
-- Another server means a restart or a failover. A gap in the beats means an outage, unless the
-- caller has its own reason for not having beaten.
local last_server = call('HGET', META, 'server')
if last_server ~= ARGV[10] then
  write('HSET', META, 'server', ARGV[10])
end
if last_server and last_server ~= ARGV[10] or now > tally.next_beat and ARGV[9] ~= '1' then
  tally.resumed = now
end
tally.next_beat = math.max(tally.next_beat, now + 2 * interval)

return_landed()
reap(math.min(now - tally.resumed, connected_for))
run_timers()
local has_outcomes = tally[DONE] + tally[CANCELLED] > 0
local has_more_to_trim = trim(false)
if tally.watched > 0 then
  drop_dead_watchers()
end
drop_old_receipts(META, 20)
commit()

local next_tick = first_score(TICKS)
local next_work = has_more_to_trim and now
  or math.min(tally.due, first_score(CONSUMERS), next_tick > now and next_tick or NEVER)
return {
  was_member and 0 or 1, math.max(next_work - now, 0), has_outcomes and 1 or 0,
  next_tick <= now and 1 or 0, call('ZCARD', CONSUMERS), events,
}

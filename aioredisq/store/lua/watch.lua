#!lua flags=allow-oom
-- Describes documents as read.lua does, and registers a waiter for those that have not ended.
--
-- ARGV: the waiter's token, then (id, interest) pairs: 'o' for the outcome, 'c' for every change,
--       or '' to stop watching.
-- Returns: the milliseconds until the next timer; the last seq given out; the descriptions.
--#include describe
--#include timers

local token, ids, interests = ARGV[1], {}, {}
for at = 2, #ARGV, 2 do
  ids[at / 2], interests[at / 2] = ARGV[at], ARGV[at + 1]
end
run_timers()
local descriptions = describe(ids, function(i, doc)
  return interests[i] == EVERY_CHANGE or interests[i] ~= '' and doc.state == DONE
end)
fetch(WATCHERS, ids, watchers)
for i = 1, #descriptions do
  local doc = docs[ids[i]]
  watch(ids[i], token, interests[i] ~= '' and not (doc and has_ended(doc)) and interests[i])
end
commit()
return { math.max(tally.due - now, 0), tally.seq, descriptions }

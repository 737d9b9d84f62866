#!lua flags=allow-oom
-- Describes documents, as many as fit in a reply. Timers run first, so that the answer is true
-- with no consumer running.
--
-- ARGV: the size of the largest attached body to fetch, or -1 for any; then ids.
-- Returns their descriptions: see describe.lua.
--#include describe
--#include timers

run_timers()
local max_body = tonumber(table.remove(ARGV, 1))
local descriptions = describe(ARGV, function(_, doc) return max_body < 0 or body_size(doc) <= max_body end)
commit()
return descriptions

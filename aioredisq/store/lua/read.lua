#!lua flags=allow-oom
-- Describes documents, as many as fit in a reply. Timers run first, so that the answer is true
-- with no consumer running.
--
-- ARGV: ids.
-- Returns their descriptions: see describe.lua.
--#include describe
--#include timers

run_timers()
local descriptions = describe(ARGV, function() return true end)
commit()
return descriptions

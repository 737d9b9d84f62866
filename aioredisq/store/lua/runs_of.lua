#!lua flags=no-writes
-- One page of what Redis has running in a consumer's name, lingering runs included.
--
-- ARGV: consumer, cursor ('0' at first).
-- Returns: the next cursor ('0' at the end), then (id, stamp, 1 if it lingers or 0) triples.
--#include roster
--#include runs

local cursor, fields, values = scan_runs(ARGV[1], ARGV[2])
local runs = {}
for i, field in ipairs(fields) do
  local lingers = field:sub(1, 1) == LINGERING
  runs[i] = { lingers and field:sub(STAMP_SIZE + 2) or field, values[i]:sub(1, STAMP_SIZE), lingers and 1 or 0 }
end
return { cursor, runs }

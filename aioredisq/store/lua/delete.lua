#!lua flags=allow-oom
-- Removes documents in any state, which frees their ids. See operate.lua.
--#include operate

return operate(function(doc)
  local state = doc.state
  take_out(doc)
  erase(doc)
  if tally[state] == 0 and (state == DONE or state == CANCELLED) then
    call('UNLINK', state == DONE and DONE_LOG or CANCELLED_LOG)
  end
  return true
end)

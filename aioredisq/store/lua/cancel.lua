#!lua flags=allow-oom
-- Cancels documents that are scheduled, waiting, running or failed. See operate.lua.
--#include operate

return operate(function(doc)
  if doc.state ~= DONE and doc.state ~= CANCELLED then
    take_out(doc)
    cancel(doc)
    return true
  end
end)

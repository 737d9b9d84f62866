#!lua flags=allow-oom
-- Makes failed documents wait again, with their attempts and age reset. See operate.lua.
--
-- One that holds its key is still at the head of its line. Any other joins the back, unless it
-- has dependents: one of them may be in that line, waiting for it.
--#include operate

return operate(function(doc)
  if doc.state == FAILED then
    take_out(doc)
    if has(doc, HOLDING) then
      unhold_key(doc)
    elseif doc.key ~= '' then
      join_line(doc, has(doc, PARENT) and doc.place or nil)
    end
    detach(doc, ERROR + PROGRESS)
    doc.attempts, doc.crashes, doc.born, doc.started = 0, 0, now, 0
    make_waiting(doc, now)
    return true
  end
end)

-- The frame of an operator's command on a batch of ids.
--
-- ARGV: sender, batch number, then (id, state) for each. With a state other than '', a document
--       is left alone unless it is still in that state.
-- Returns a byte for each id: '1' if `act` says that it changed the document, or '0'.
--#include commit
--#include receipts
--#include timers

local STATE_NAMES = { 'scheduled', 'waiting', 'done', 'failed', 'cancelled' }

local function operate(act)
  local sender, number = ARGV[1], ARGV[2]
  local reply = earlier_reply(META, sender, number)
  if not reply then
    local ids, verdicts = {}, {}
    for at = 3, #ARGV, 2 do
      ids[#ids + 1] = ARGV[at]
    end
    load_with_owners(ids)
    load_keys_of(ids)
    for i, id in ipairs(ids) do
      local doc, expected = docs[id], ARGV[2 + 2 * i]
      local matches = doc and (expected == '' or expected == (owners[id] and 'processing' or STATE_NAMES[doc.state]))
      verdicts[i] = matches and act(doc) and '1' or '0'
    end
    run_timers()
    reply = table.concat(verdicts)
    save_receipt(META, sender, number, reply)
  end
  commit()
  return reply
end

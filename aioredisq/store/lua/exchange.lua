#!lua flags=allow-oom
-- Settles a consumer's finished documents, then claims more for it.
--
-- ARGV: consumer, lane (a letter; each lane has one batch on the wire), batch number, documents
--       needed now, documents wanted ahead, the label of results, then (verdict, id, stamp,
--       payload) for each settlement. A verdict has the fields of Verdict in store/messages.py.
-- Returns:
--   1. a byte for each settlement, '1', or '0' if the claim had been taken away
--   2. the stamp of the new claims
--   3. those claims, as (id, record, attached body) triples
--   4. 0 if more may be ready, -1 if nothing is, -2 if the consumer must join first, or else the
--      milliseconds for which the queue is closed
--   5. 1 if the queue has limits, so that nothing is claimed ahead, or 0
--   6. events
-- A resend gets the first reply's verdicts and no claims; the consumer's audit finds those.
--#include claims
--#include commit
--#include create
--#include receipts

local FIRST, STRIDE = 7, 4
local NOT_A_MEMBER = -2
local consumer, number, result_label = ARGV[1], ARGV[3], ARGV[6]
local sender, needed, ahead = consumer .. ARGV[2], tonumber(ARGV[4]), tonumber(ARGV[5])

local function count_attempt(doc, stamp)
  mark_started(doc, stamp)
  doc.crashes = 0
  if doc.attempts < 65535 then
    doc.attempts = doc.attempts + 1
  end
end

-- These leave the document running.
local UPDATES = {
  check = function() end,
  progress = function(doc, value) attach(doc, PROGRESS, value) end,
  isolate = function(doc)
    set(doc, ALONE)
    save(doc)
  end,
}

local function release(doc, stamp, verdict)
  mark_started(doc, stamp)
  if verdict.delay then
    make_due_at(doc, after(verdict.delay))
  else
    put_back(doc)
  end
end

local ENDINGS = {
  done = function(doc, stamp, _, result)
    count_attempt(doc, stamp)
    complete(doc, result_label, result)
  end,
  retry = function(doc, stamp, verdict, reason)
    count_attempt(doc, stamp)
    attach(doc, ERROR, reason)
    make_due_at(doc, after(verdict.delay or 0))
  end,
  fail = function(doc, stamp, verdict, reason)
    count_attempt(doc, stamp)
    fail(doc, reason, verdict.hold)
  end,
  discard = function(doc, _, _, reason) fail(doc, reason, false) end,
  release = release,
  throttle = function(doc, stamp) release(doc, stamp, {}) end,
  unstarted = function(doc)
    if has(doc, ALONE) then
      clear(doc, ALONE)
      save(doc)
    end
    put_back(doc)
  end,
  crash = recover_from_crash,
}

local function settle(verdict, id, stamp, payload)
  local doc, update = docs[id], UPDATES[verdict.verb]
  if owners[id] ~= stamp then
    if not update and not verdict.lingers and tally.lingering > 0 then
      stop_lingering(LINGERING .. stamp .. id)
    end
    return '0'
  elseif not doc then
    end_run({ id = id })
    salvage(id, '', '')
    return '0'
  elseif update then
    update(doc, payload)
    return '1'
  end
  end_run(doc)
  if verdict.lingers then
    linger(doc, stamp)
  end
  if verdict.verb == 'throttle' then
    throttle(doc, after(verdict.delay or 0))
  end
  if not (has(doc, SUCCESSOR) and give_way_to_successor(doc)) then
    ENDINGS[verdict.verb](doc, stamp, verdict, payload)
  end
  return '1'
end

local function settle_all()
  local ids, outcomes = {}, {}
  for i = 1, (#ARGV - FIRST + 1) / STRIDE do
    ids[i] = ARGV[FIRST + (i - 1) * STRIDE + 1]
  end
  load_with_owners(ids)
  load_keys_of(ids)
  for i = 1, #ids do
    local at = FIRST + (i - 1) * STRIDE
    outcomes[i] = settle(options_of(ARGV[at]), ids[i], ARGV[at + 2], ARGV[at + 3])
  end
  return table.concat(outcomes)
end

return_landed()
local stamp, claimed, wait = pack('>c0I7I6', consumer, number, now), {}, MORE
local outcomes = earlier_reply(META, sender, number)
if not outcomes then
  outcomes = ARGV[FIRST] and settle_all() or ''
  save_receipt(META, sender, number, outcomes)
  run_timers()
  if needed + ahead > 0 then
    advance_keys(salvage)
    if may_claim(consumer) then
      claimed, wait = claim(stamp, needed, ahead)
    else
      wait = NOT_A_MEMBER
    end
  end
end
drop_unused_uploads(FIRST, 2)
commit()
return { outcomes, stamp, claimed, wait, is_limited and 1 or 0, events }

-- Handing ready documents to a consumer.
--#include limits
--#include runs
--#include timers

local MORE, EMPTY = 0, -1

local function pop_ranked(references, upto, count)
  local members = call('ZRANGEBYLEX', RANKED, '-', upto, 'LIMIT', '0', count - #references)
  if members[1] then
    call('ZREMRANGEBYRANK', RANKED, '0', #members - 1)
    tally.ranked = tally.ranked - #members
    for _, member in ipairs(members) do
      references[#references + 1] = member:sub(RANK_SIZE + 1)
    end
  end
end

local function pop_ready(count)
  flush_returned()
  if tally.ranked == 0 then
    return call('LPOP', READY, count) or {}
  end
  local references = {}
  pop_ranked(references, '(' .. rank_of(0, 0), count)
  local listed = true
  while listed and #references < count do
    listed = call('LPOP', READY, count - #references)
    for _, reference in ipairs(listed or {}) do
      if reference ~= BELL then
        references[#references + 1] = reference
      end
    end
  end
  pop_ranked(references, '+', count)
  return references
end

local function is_past_deadline(doc)
  return has(doc, OVERDUE) or tonumber(call('ZSCORE', TIMERS, 'x' .. doc.id) or NEVER) <= now
end

-- Returns the claimed documents as (id, record, attached body) triples, then MORE, EMPTY or the
-- milliseconds for which the queue is closed.
local function claim(stamp, needed, ahead)
  local claimed, count, bytes = {}, 0, 0
  local allowed, wait = allowance(needed, ahead)
  if allowed == 0 then
    return claimed, wait
  end
  local references, ids, seqs = pop_ready(allowed), {}, {}
  for i = 1, #references do
    if references[i] == BELL then
      ids[i] = ''
    else
      ids[i], seqs[i] = read_reference(references[i])
    end
  end
  load(ids)
  local check_keys = keys_need_checking()
  if check_keys then
    load_keys_of(ids)
  end
  for i = 1, #references do
    local id = ids[i]
    local doc = docs[id]
    if doc and doc.seq == seqs[i] and doc.state == WAITING then
      tally.ready = tally.ready - 1
      bytes = bytes + body_size(doc) + #references[i]
      if bytes > MAX_BYTES and count > 0 then
        put_back(doc)
      elseif has(doc, EXPIRES) and is_past_deadline(doc) then
        cancel_as_expired(doc)
      elseif not check_keys or doc.key == '' or key_lets_start(doc) then
        local body = outside_body(doc)
        if body then
          owners[id] = stamp
          write('HSET', RUNNING, id, stamp)
          announce(id)
          claimed[count + 1], claimed[count + 2], claimed[count + 3] = id, record_of(doc), body
          count = count + 3
        else
          fail_as_missing(doc)
        end
      end
    elseif id ~= '' and not was_withdrawn(references[i]) then
      tally.ready = tally.ready - 1
      if not doc then
        local _, _, key, place = read_reference(references[i])
        salvage(id, key, place, WAITING, key == '' and 0 or ADMITTED)
      end
    end
  end
  tally.running = tally.running + count / 3
  spend_allowance(count / 3)
  advance_keys(salvage)
  if not references[1] or tally.ready == 0 then
    return claimed, EMPTY
  elseif allowed < needed then -- a limit cut the claim short, so the next would be refused
    return claimed, select(2, allowance(needed, 0))
  end
  return claimed, MORE
end

-- Taking documents back from consumers that have died, frozen or left.
--#include create
--#include receipts
--#include roster

-- Sweeps one page of a consumer's runs through `recover`. Returns whether that was the last.
local function sweep(consumer, forfeit, recover)
  if consumer.cursor == '0' then
    consumer.has_keyed = 0
  end
  local cursor, fields, values = scan_runs(consumer.name, consumer.cursor)
  consumer.status, consumer.cursor = FENCED, cursor
  load(fields)
  for i, field in ipairs(fields) do
    local doc = docs[field]
    if forfeit == 'unkeyed' and (doc and doc.key ~= '' or #values[i] > STAMP_SIZE) then
      consumer.has_keyed = 1
    elseif field:sub(1, 1) == LINGERING then
      stop_lingering(field)
    else
      end_run(doc or { id = field })
      if not doc then
        salvage(field, '', '')
      elseif not give_way_to_successor(doc) then
        recover(doc, values[i])
      end
    end
  end
  if cursor ~= '0' then
    save_consumer(consumer, now)
  elseif consumer.has_keyed == 1 then
    save_consumer(consumer, math.max(consumer.heard + consumer.lease, now + 250))
  else
    write('HDEL', ROSTER, consumer.name)
    write('ZREM', CONSUMERS, consumer.name)
  end
  return cursor == '0'
end

local function reap(calm)
  for _, name in ipairs(suspects(50)) do
    local consumer = read_consumer(name) or new_consumer(name, FENCED, 30000, 1, '') -- deleted by hand
    local forfeit = forfeit_of(consumer, calm)
    if forfeit then
      return sweep(consumer, forfeit, recover_from_crash) -- one a call; the caller comes right back
    end
    save_consumer(consumer, now + 250)
  end
end

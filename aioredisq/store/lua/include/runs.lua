-- Who is running what.
--
-- RUNNING maps an id to the stamp of its claim: the consumer, its batch number and the time.
-- A run that is taken away while its code goes on lingers there under another name, and keeps
-- its key's slot and its share of max_running until that code exits.
--#include lifecycle

local STAMP_SIZE = TOKEN_SIZE + 13
local LINGERING = '\255' -- starts no id, since ids are UTF-8

local ALIVE, FENCED = 0, 1 -- the first byte in ROSTER; a fenced consumer is being swept

local function may_claim(consumer)
  local entry = call('HGET', ROSTER, consumer)
  return entry and entry:byte() == ALIVE
end

local function end_run(doc)
  owners[doc.id] = false
  tally.running = tally.running - 1
  write('HDEL', RUNNING, doc.id)
  announce(doc.id)
end

local function mark_started(doc, stamp)
  doc.started = unpack_from('>I6', stamp, STAMP_SIZE - 5)
  if has(doc, ALONE + EXPIRES) then
    clear(doc, ALONE)
    drop_deadline(doc)
  end
  save(doc)
end

local function linger(doc, stamp)
  tally.lingering = tally.lingering + 1
  write('HSET', RUNNING, LINGERING .. stamp .. doc.id, stamp .. doc.key)
  if doc.key ~= '' then
    step_back(doc)
    local key = key_named(doc.key)
    key.lingering = key.lingering + 1
  end
end

local function stop_lingering(field)
  local entry = call('HGET', RUNNING, field)
  if entry then
    tally.lingering = tally.lingering - 1
    write('HDEL', RUNNING, field)
    if #entry > STAMP_SIZE then
      local key = touch_key(entry:sub(STAMP_SIZE + 1))
      key.lingering = key.lingering - 1
    end
  end
end

-- Puts a document whose run has ended back where it was before the claim.
local function put_back(doc)
  if doc.key == '' or has(doc, ADMITTED) then
    enqueue_first(doc)
  end
end

-- For a document whose run has ended with its consumer. This spends no retry.
local function recover_from_crash(doc, stamp)
  local was_alone = has(doc, ALONE)
  doc.crashes = math.min(doc.crashes + 1, 255)
  mark_started(doc, stamp)
  if was_alone then
    report('poisoned', doc)
    fail(doc, failure('ConsumerCrashed', 'its consumer died or froze while running nothing else'), not settings.skip_failures)
  else
    report('reaped', doc)
    put_back(doc)
  end
end

-- Takes a document out of wherever its state has put it, interrupting it if it is running.
local function take_out(doc)
  if doc.state == WAITING then
    local stamp = owner_of(doc.id)
    if stamp then
      end_run(doc)
      mark_started(doc, stamp)
      doc.attempts = math.min(doc.attempts + 1, 65535)
      linger(doc, stamp)
      tell(stamp:sub(1, TOKEN_SIZE), 'r' .. stamp .. doc.id)
    elseif doc.key == '' or has(doc, ADMITTED) then
      withdraw(doc)
    end
  elseif doc.state == SCHEDULED then
    write('ZREM', SCHEDULE, schedule_entry(doc))
  elseif doc.state == FAILED then
    write('ZREM', FAILED_SET, failed_entry(doc))
    if doc.key ~= '' then
      write('ZREM', FAILED_BY_KEY, key_named(doc.key).prefix .. failed_entry(doc))
    end
  else
    tally.kept_bytes = tally.kept_bytes - outcome_size(doc)
  end
end

-- Waiters register for an id, so each process hears only of the documents that it waits for.
-- An entry of WATCHERS is a run of (token, interest) pairs.
--#include documents

local EVERY_CHANGE = 'c' -- or 'o', for the outcome alone
local MAX_RIDING_BYTES = 16384
local watchers = {}

local function has_ended(doc)
  return doc.state >= DONE
end

local function set_watchers(id, entry)
  tally.watched = tally.watched + (entry and 1 or 0) - (watchers[id] and 1 or 0)
  watchers[id] = entry
  if entry then
    write('HSET', WATCHERS, id, entry)
  else
    write('HDEL', WATCHERS, id)
  end
end

-- With no interest, the token stops watching.
local function watch(id, token, interest)
  if watchers[id] == nil then
    fetch(WATCHERS, { id }, watchers)
  end
  local old = watchers[id] or ''
  local at = old:find(token, 1, true) or #old + 1
  local entry = old:sub(1, at - 1) .. (interest and token .. interest or '') .. old:sub(at + TOKEN_SIZE + 1)
  if entry ~= old then
    set_watchers(id, entry ~= '' and entry)
  end
end

-- Each process gets one message of (id, record, attached result) triples. A deleted document's
-- record is empty. A large result is left for those who want it to fetch.
local function notify_watchers()
  fetch(WATCHERS, changed, watchers)
  local notices = {}
  for i = 1, changed_count do
    local id = changed[i]
    local entry = watchers[id]
    if entry then
      local doc = docs[id]
      local ended = not doc or has_ended(doc)
      local result = doc and doc.state == DONE and body_size(doc) <= MAX_RIDING_BYTES and attachment(doc, BODY) or ''
      for at = 1, #entry, TOKEN_SIZE + 1 do
        if ended or entry:sub(at + TOKEN_SIZE, at + TOKEN_SIZE) == EVERY_CHANGE then
          local token, record = entry:sub(at, at + TOKEN_SIZE - 1), doc and record_of(doc) or ''
          notices[token] = notices[token] or {}
          table.insert(notices[token], pack('>I2I2I2c0c0c0', #id, #record, #result, id, record, result))
        end
      end
      if ended then
        set_watchers(id, false)
      end
    end
  end
  for token, notice in pairs(notices) do
    tell(token, table.concat(notice))
  end
end

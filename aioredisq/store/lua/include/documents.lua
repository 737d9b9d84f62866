-- Documents' records, cached for the length of a script and written back by `commit`.
--#include layout
--#include queue

local band, bor = bit.band, bit.bor
local function has(doc, flags)
  return band(doc.flags, flags) ~= 0
end
local function set(doc, flags)
  doc.flags = bor(doc.flags, flags)
end
local function clear(doc, flags)
  doc.flags = doc.flags - band(doc.flags, flags)
end

local docs = {} -- id -> document, or nil
local records = {} -- id -> its record, or false if there is none or it is out of date
local owners = {} -- id -> the stamp of the claim that is running it, or false
local changed, changed_count = {}, 0 -- ids that watchers should hear of, in order
local dirty = {} -- id -> true if it must be written too, false if not

local function load(ids)
  local fetched = fetch(DOCS, ids, records)
  for i = 1, #fetched do
    local id = fetched[i]
    local record = records[id]
    if record then
      local state, flags, crashes, priority, attempts, seq, pushed, born, since, started, key, place, label, rest =
        unpack_from(RECORD_LAYOUT, record)
      docs[id] = {
        id = id, state = state, flags = flags, crashes = crashes, priority = priority,
        attempts = attempts, -- those that have ended
        seq = seq, -- tells this push of the id from any other
        pushed = pushed,
        born = born, -- its first due time
        since = since, -- when it is due, became ready, or ended
        started = started, key = key,
        place = place, -- in its key's line
        label = label, -- opaque: how the body is encoded
        -- Opaque: the result, once done; its size, if it is an attachment. Most are never looked
        -- at, so it is not cut out of its record.
        body = record, body_at = rest,
      }
    end
  end
end

local function find(id)
  if records[id] == nil then
    load({ id })
  end
  return docs[id]
end

local function load_with_owners(ids)
  load(ids)
  fetch(RUNNING, ids, owners)
end

local function owner_of(id)
  if owners[id] == nil then
    fetch(RUNNING, { id }, owners)
  end
  return owners[id]
end

local function record_of(doc)
  local record = records[doc.id]
  if not record then
    local key, place, label = doc.key, doc.place, doc.label
    local body = doc.body_at == 1 and doc.body or doc.body:sub(doc.body_at)
    record = pack(
      RECORD_WRITING, doc.state, doc.flags, doc.crashes, doc.priority, doc.attempts, doc.seq,
      doc.pushed, doc.born, doc.since, doc.started, #key, key, #place, place, #label, label, body
    )
    records[doc.id] = record
  end
  return record
end

local function announce(id)
  if dirty[id] == nil then
    dirty[id] = false
    changed_count = changed_count + 1
    changed[changed_count] = id
  end
end

local function save(doc)
  local id = doc.id
  records[id] = false
  if not dirty[id] then
    announce(id)
    dirty[id] = true
  end
end

local function save_documents()
  for i = 1, changed_count do
    local id = changed[i]
    if dirty[id] then
      local doc = docs[id]
      if doc then
        write('HSET', DOCS, id, record_of(doc))
      else
        write('HDEL', DOCS, id)
      end
    end
  end
end

local function attachment(doc, kind)
  return has(doc, kind) and call('HGET', ATTACHMENTS, string.char(kind) .. doc.id)
end

local function attach(doc, kind, value)
  set(doc, kind)
  save(doc)
  write('HSET', ATTACHMENTS, string.char(kind) .. doc.id, value)
end

local function detach(doc, kinds)
  if has(doc, kinds) then
    for _, kind in ipairs(ATTACHMENT_KINDS) do
      if has(doc, band(kind, kinds)) then
        write('HDEL', ATTACHMENTS, string.char(kind) .. doc.id)
      end
    end
    clear(doc, kinds)
    save(doc)
  end
end

-- The push that will take a running document's id: its key, options, body and time.
local function successor_of(doc)
  return cmsgpack.unpack(attachment(doc, SUCCESSOR) or '')
end

local function drop_successor(doc)
  local _, _, body = successor_of(doc)
  if body and is_stub(body) then
    write('HDEL', ATTACHMENTS, body)
  end
  detach(doc, SUCCESSOR)
end

local function drop_body(doc)
  if doc.flags >= UPLOADED then
    doc.flags = doc.flags - UPLOADED
    write('HDEL', ATTACHMENTS, doc.body:sub(doc.body_at))
  elseif doc.flags % 2 == BODY then
    detach(doc, BODY)
  end
end

local function set_body(doc, label, body)
  drop_body(doc)
  doc.body, doc.flags = place_body(doc.id, body, doc.flags)
  doc.label, doc.body_at = label, 1
end

local function body_size(doc)
  if doc.flags % 2 == BODY or doc.flags >= UPLOADED then
    return unpack_from('>I4', doc.body, doc.body_at + 1)
  end
  return #doc.body - doc.body_at + 1
end

-- The body if it is attached, its stub if it was uploaded, or else ''. False if it is missing.
local function outside_body(doc)
  if doc.flags >= UPLOADED then
    local stub = doc.body:sub(doc.body_at)
    return call('HEXISTS', ATTACHMENTS, stub) == 1 and stub
  end
  return doc.flags % 2 ~= BODY and '' or attachment(doc, BODY)
end

-- Deletes the uploads that came with this call and that their documents have not adopted. From
-- `first`, ARGV has four arguments for each document, with the id `id_offset` before the body.
local function drop_unused_uploads(first, id_offset)
  for at = first + 3, #ARGV, 4 do
    local body = ARGV[at]
    if is_stub(body) then
      local doc = find(ARGV[at - id_offset])
      if not doc or doc.body:sub(doc.body_at) ~= body and select(3, successor_of(doc)) ~= body then
        write('HDEL', ATTACHMENTS, body)
      end
    end
  end
end

-- An error of our own, in the form that consumers write.
local function failure(kind, message)
  return cjson.encode({ type = kind, message = message })
end

local function reference_to(doc)
  return pack(REFERENCE_WRITING, doc.seq, #doc.key, doc.key, #doc.place, doc.place, doc.id)
end

-- Returns the id and the seq, then the key and the place.
local function read_reference(entry, offset)
  local seq, key, place, rest = unpack_from(REFERENCE_LAYOUT, entry, offset)
  return entry:sub(rest), seq, key, place
end

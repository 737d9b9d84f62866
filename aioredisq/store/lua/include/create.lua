-- Storing a new document. `options` are the fields of PushOptions in store/messages.py.
--#include dependencies

-- `old` is an earlier push of the id, which has been taken out. Its dependents now wait for the
-- new one, which must then keep its place: one of them may be behind it in the same line.
local function create(id, key, options, body, pushed, old)
  local group
  if old then
    group = attachment(old, PARENT)
    detach(old, PARENT)
    erase(old)
  end
  local doc = new_document(id, key, pushed)
  set_body(doc, options.label, body)
  if group then
    attach(doc, PARENT, group)
  end
  if key ~= '' then
    join_line(doc, group)
  end
  doc.priority = options.priority or 0
  if options.at or options.delay then
    doc.born = math.max(options.at or after(options.delay, pushed), pushed)
  end
  if options.expires then
    set(doc, EXPIRES)
    set_timer('x', id, pushed + options.expires)
  end
  if options.depends_on then
    depend_on(doc, options.depends_on)
  else
    make_due_at(doc, doc.born)
  end
  return doc
end

-- A large body waits as an upload would, so that taking the id later copies nothing.
local function set_successor(doc, key, packed_options, body)
  drop_successor(doc)
  if #body > INLINE_BYTES then
    local stub = pack('>BI4I7I7', STUB_MARK, #body, 0, next_seq())
    write('HSET', ATTACHMENTS, stub, body)
    body = stub
  end
  attach(doc, SUCCESSOR, cmsgpack.pack(key, packed_options, body, now))
end

-- If the id was pushed again while it ran, that push now takes its place, however the run ended.
local function give_way_to_successor(doc)
  local key, packed_options, body, pushed = successor_of(doc)
  if key then
    detach(doc, SUCCESSOR)
    create(doc.id, key, options_of(packed_options), body, pushed, doc)
  end
  return key
end

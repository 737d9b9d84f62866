-- A document that others depend on has a group number, which is also a place in a line that is
-- ahead of them all. DEPENDENTS holds (group, reference) members, and each dependent counts the
-- parents that it still waits for.
--#include runs

local function cancel_as_orphan(doc)
  cancel(doc, failure('DependencyCancelled', 'a document that it depends on was cancelled or deleted'))
end

-- Places a new document whose parents all exist.
local function depend_on(doc, parent_ids)
  local unfinished = {}
  for _, id in ipairs(parent_ids) do
    local parent = docs[id]
    if parent.state == CANCELLED then
      set_state(doc, WAITING)
      return cancel_as_orphan(doc)
    elseif parent.state ~= DONE then
      unfinished[#unfinished + 1] = parent
    end
  end
  for _, parent in ipairs(unfinished) do
    local group = attachment(parent, PARENT)
    if not group then
      group = parent.place ~= '' and parent.place or pack('>I7', parent.seq)
      attach(parent, PARENT, group)
    end
    write('ZADD', DEPENDENTS, '0', group .. reference_to(doc))
  end
  if unfinished[1] then
    attach(doc, BLOCKED, #unfinished)
  end
  make_due_at(doc, unfinished[1] and NEVER or doc.born)
end

-- Passes a parent's end on to at most `budget` of its dependents. Returns how many.
local function resolve_dependents(group, succeeded, budget)
  local members, ids, seqs = members_under(DEPENDENTS, group, budget), {}, {}
  for i, member in ipairs(members) do
    ids[i], seqs[i] = read_reference(member, #group + 1)
    write('ZREM', DEPENDENTS, member)
  end
  load(ids)
  for i, id in ipairs(ids) do
    local doc = docs[id]
    if doc and doc.seq == seqs[i] and has(doc, BLOCKED) then
      if not succeeded then
        take_out(doc)
        cancel_as_orphan(doc)
      elseif call('HINCRBY', ATTACHMENTS, string.char(BLOCKED) .. id, '-1') <= 0 then
        take_out(doc)
        detach(doc, BLOCKED)
        doc.born = math.max(doc.born, now)
        make_due_at(doc, doc.born)
      end
    end
  end
  return #members
end

-- A document as callers see it.
--#include commit

local function blocker_of(doc)
  if tally.held_keys > 0 and doc.key ~= '' and doc.state <= WAITING and not owner_of(doc.id) then
    local prefix = key_named(doc.key).prefix
    local member = members_under(HELD, prefix, 1)[1]
    return member and member:sub(#prefix + 1)
  end
end

-- Describes the first of `ids`, as many as fit in a reply. Each is (record, stamp, attached body,
-- error, progress, the id that blocks it), with '' for what is absent, or () if the id is unknown.
-- `wants_body(i, doc)` says whether to fetch an attached body.
local function describe(ids, wants_body)
  load_with_owners(ids)
  local descriptions, bytes = {}, 0
  for i, id in ipairs(ids) do
    local doc, description = docs[id], {}
    if doc then
      local with_body = wants_body(i, doc)
      bytes = bytes + (with_body and body_size(doc) or 0)
      if bytes > MAX_BYTES and i > 1 then
        break
      end
      description = {
        record_of(doc), owners[id] or '', with_body and outside_body(doc) or '',
        attachment(doc, ERROR) or '', attachment(doc, PROGRESS) or '', blocker_of(doc) or '',
      }
      bytes = bytes + #description[1] + #description[4] + #description[5]
    end
    descriptions[i] = description
  end
  return descriptions
end

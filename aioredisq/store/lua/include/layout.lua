-- How a document is stored. records.py reads the same layout.
--#include queue

local RECORD_LAYOUT = '>BI2BbI2I7I6I6I6I6I2c0Bc0I2c0'
local RECORD_WRITING = '>BI2BbI2I7I6I6I6I6I2c0Bc0I2c0c0' -- the same, then the body
local INLINE_BYTES = 512 -- a larger body is an attachment, so records are always cheap to load

-- Flags that say which attachments a document has. Each is also its field's first byte.
local BODY, ERROR, PROGRESS, SUCCESSOR, PARENT, BLOCKED = 1, 2, 4, 8, 16, 32
local ATTACHMENT_KINDS = { BODY, ERROR, PROGRESS, SUCCESSOR, PARENT, BLOCKED }
local ADMITTED = 64 -- occupies one of its key's slots
local HOLDING = 128 -- failed, and its key waits for it
local PARKED = 256 -- had its turn while its key was closed
local EXPIRES = 512 -- has a deadline in TIMERS
local ALONE = 1024 -- is running alone in its consumer
local WAS_SCHEDULED, WAS_WAITING = 2048, 4096
local OVERDUE = 8192 -- its deadline passed while it was claimed
local UPLOADED = 16384 -- its body is the stub of an upload (see uploads.py); the highest flag
local STUB_SIZE, STUB_MARK = 19, 193

-- A reference names one push of an id. It repeats the key and the place, so that the key can
-- move on even if someone has deleted the record by hand.
local REFERENCE_LAYOUT, REFERENCE_WRITING = '>I7I2c0Bc0', '>I7I2c0Bc0c0'

local function is_stub(body)
  return #body == STUB_SIZE and body:byte() == STUB_MARK
end

-- Returns what the record holds of a body, and its flags. A large one is stored at once.
local function place_body(id, body, flags)
  if #body > INLINE_BYTES then
    write('HSET', ATTACHMENTS, string.char(BODY) .. id, body)
    return pack('>BI4', 0, #body), flags + BODY -- the size is where a stub has it
  end
  return body, is_stub(body) and flags + UPLOADED or flags
end

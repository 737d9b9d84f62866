-- Receipts make a resend safe. A sender numbers its batches and has one on the wire at a time;
-- its last number and reply are remembered in a hash field for ten minutes.
--#include clock
--#include writes

local RECEIPT_PREFIX = 'receipt:'
local RECEIPT_LIFE = 600000

local function drop_old_receipts(hash, sample_size)
  local sample = call('HRANDFIELD', hash, sample_size, 'WITHVALUES')
  for i = 1, #sample, 2 do
    if sample[i]:sub(1, #RECEIPT_PREFIX) == RECEIPT_PREFIX and unpack_from('>I6', sample[i + 1]) < now then
      write('HDEL', hash, sample[i])
    end
  end
end

local function save_receipt(hash, sender, number, reply)
  write('HSET', hash, RECEIPT_PREFIX .. sender, pack('>I6I7', now + RECEIPT_LIFE, number) .. reply)
end

-- The reply that this batch got before, if it has run or been overtaken.
local function earlier_reply(hash, sender, number)
  local receipt = redis.call('HGET', hash, RECEIPT_PREFIX .. sender)
  if not receipt then
    drop_old_receipts(hash, 8) -- each newcomer tidies up, so short-lived senders cannot pile up
    return nil
  end
  local _, last, rest = unpack_from('>I6I7', receipt)
  if tonumber(number) <= last then
    local reply = receipt:sub(rest)
    save_receipt(hash, sender, last, reply) -- a WAIT behind the resend needs a write to wait for
    return reply
  end
end

#!lua flags=allow-oom
-- Removes a consumer that is stopping. Whatever Redis still has in its name returns, uncharged,
-- and a claim of its own that is still on the wire gets nothing.
--
-- ARGV: consumer.
-- Returns 1 once it is gone, or 0 if it must be called again.
--#include commit
--#include reaping

local consumer = read_consumer(ARGV[1])
return_landed()
local is_gone = not consumer or sweep(consumer, 'all', put_back)
if is_gone then
  write('HDEL', META, RECEIPT_PREFIX .. ARGV[1] .. 'a', RECEIPT_PREFIX .. ARGV[1] .. 'b')
end
commit()
return is_gone and 1 or 0

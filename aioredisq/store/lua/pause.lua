#!lua flags=allow-oom
-- Pauses or resumes the queue, or one key. What is running runs on.
--
-- ARGV: the key or '', then 1 to pause or 0 to resume.
--#include commit

local subject = ARGV[1] == '' and tally or touch_key(ARGV[1])
subject.paused = tonumber(ARGV[2])
if ARGV[1] ~= '' then
  if subject.paused == 1 then
    write('ZADD', PAUSED_KEYS, '0', subject.prefix)
  else
    write('ZREM', PAUSED_KEYS, subject.prefix)
  end
end
tell_consumers(subject.paused == 1 and 'h' or 'o')
commit()
return 1

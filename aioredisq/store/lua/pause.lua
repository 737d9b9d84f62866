#!lua flags=allow-oom
-- Pauses or resumes the queue, or one key. What is running runs on.
--
-- ARGV: the key or '', then 1 to pause or 0 to resume.
--#include commit

local subject = ARGV[1] == '' and tally or touch_key(ARGV[1])
subject.paused = tonumber(ARGV[2])
tell_consumers(subject.paused == 1 and 'h' or 'o')
commit()
return 1

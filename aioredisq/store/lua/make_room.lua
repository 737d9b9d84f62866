#!lua flags=allow-oom
-- Drops a batch of the oldest outcomes, whatever their age, because Redis is full.
--
-- Returns how many went.
--#include commit
--#include retention

local _, dropped = trim(true)
commit()
return dropped

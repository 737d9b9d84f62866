"""Sidekiq and Resque: push jobs for Ruby workers, and feed a queue with the jobs Ruby pushes."""

from aioredisq.interop.active_job import GlobalID
from aioredisq.interop.job import Job
from aioredisq.interop.resque import Resque
from aioredisq.interop.sidekiq import Sidekiq

__all__ = ["GlobalID", "Job", "Resque", "Sidekiq"]

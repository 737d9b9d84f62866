"""Help for testing code that uses aioredisq. None of it needs pytest."""

from aioredisq.testing.capturing import Pushed, capture
from aioredisq.testing.deliveries import RecordedDelivery, delivery
from aioredisq.testing.draining import drain
from aioredisq.testing.server import RedisServer

__all__ = ["Pushed", "RecordedDelivery", "RedisServer", "capture", "delivery", "drain"]

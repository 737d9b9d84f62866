"""What is read from a trial."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from typing import Any


@dataclass(frozen=True)
class Trial:
    count: int
    seconds: float
    latencies: list[float]
    before: dict[str, Any]  # Redis's INFO on either side of the timed part
    after: dict[str, Any]

    def growth_per_document(self, field: str) -> float:
        return float(self.after[field] - self.before[field]) / self.count


@dataclass(frozen=True)
class Metric:
    unit: str
    read: Callable[[Trial], float]
    higher_is_better: bool = False

    def advantage(self, ours: float, theirs: float) -> float:
        """How many times better ours is: above 1 is a win, whichever way the metric points."""
        return ours / theirs if self.higher_is_better else theirs / ours


RATE = Metric("documents/s", lambda trial: trial.count / trial.seconds, higher_is_better=True)
LATENCY = Metric("ms, median", lambda trial: median(trial.latencies) * 1000)
MEMORY = Metric(
    "bytes a document",
    lambda trial: (
        trial.growth_per_document("used_memory") - trial.growth_per_document("mem_clients_normal")
    ),
)
# Redis reads from its socket once for each command or pipeline that a client then waits on.
ROUND_TRIPS = Metric(
    "round trips a document", lambda trial: trial.growth_per_document("total_reads_processed")
)

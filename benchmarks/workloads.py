"""The workloads and their goals, by group."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from benchmarks.contenders import BARE, BULLMQ, GROUPMQ, OURS, PYTHON_PEERS, SIDEKIQ, Contender
from benchmarks.metrics import LATENCY, MEMORY, RATE, ROUND_TRIPS, Metric
from benchmarks.plan import Plan


@dataclass(frozen=True)
class Versus:
    """Our advantage over the best of some rivals, on this workload or on another one."""

    rivals: tuple[Contender, ...]
    goal: float | None = None
    workload: "Workload | None" = None


@dataclass(frozen=True)
class Workload:
    name: str
    plan: Plan
    comparisons: tuple[Versus, ...] = ()
    metric: Metric = RATE
    at_most: float | None = None  # a goal for our own figure
    time_boxed: bool = True  # or else it runs once, with exactly the plan's count

    def entries(self) -> Iterator[tuple["Workload", Contender]]:
        """Everything that has to be measured to fill in this workload's comparisons."""
        yield self, OURS
        for versus in self.comparisons:
            for rival in versus.rivals:
                yield versus.workload or self, rival


def everyone(
    bullmq: float | None = None, python: float | None = None, bare: float | None = None
) -> tuple[Versus, ...]:
    return Versus((BULLMQ,), bullmq), Versus(PYTHON_PEERS, python), Versus((BARE,), bare)


def variant(
    name: str, base: Workload, *comparisons: Versus, share: float | None = None, **options: Any
) -> Workload:
    """`base` with a feature turned on; `share` of our rate on `base` is the goal, if given."""
    plan = replace(base.plan, **options)
    return Workload(name, plan, (*comparisons, Versus((OURS,), share, base)))


PUSH = Workload("push-50", Plan("push", callers=50), everyone(2, 10))
PUSH_MANY = Workload("push-many", Plan("push", count=1000, batch=1000), everyone(6, 10))
DRAIN_ALONE = Workload("drain-1", Plan("drain"), everyone(10, 15))
DRAIN = Workload("drain-50", Plan("drain", count=200, concurrency=50), everyone(3, 12))

CORE = (
    Workload("push-1", Plan("push"), everyone(1.2, 1.4)),
    PUSH,
    PUSH_MANY,
    DRAIN_ALONE,
    Workload(
        "drain-async-for",
        Plan("drain", interface="iterate"),
        tuple(replace(versus, workload=DRAIN_ALONE) for versus in DRAIN_ALONE.comparisons),
    ),
    DRAIN,
    Workload("call-1", Plan("call", count=30), everyone(1, 4), LATENCY),
    Workload("call-50", Plan("call", callers=50, concurrency=50), everyone(4, 15)),
    Workload(
        "memory",
        Plan("push", count=10_000, batch=1000),
        everyone(),
        MEMORY,
        at_most=260,
        time_boxed=False,
    ),
)

KEYS = (
    variant("keyed-push", PUSH, Versus((GROUPMQ,)), share=0.5, keys=1000),
    variant("keyed-push-many", PUSH_MANY, Versus((GROUPMQ,)), share=0.5, keys=1000),
    variant("keyed-drain", DRAIN, Versus((GROUPMQ,), 3), share=0.5, keys=1000, count=2000),
    Workload(
        "hot-key",
        Plan("drain", count=3000, concurrency=50, keys=1),
        (Versus((GROUPMQ,)),),
        ROUND_TRIPS,
        at_most=1.05,  # one, and room for connecting and heartbeats
        time_boxed=False,
    ),
    Workload(
        "new-key",
        Plan("overtake", count=100_000, keys=1),
        metric=LATENCY,
        at_most=20,
        time_boxed=False,
    ),
)

TWICE_BULLMQ = Versus((BULLMQ,), 2)
HOUR = 3600
NEVER_REACHED = 1_000_000  # so that the figure is the cost of checking a limit, not the limit

FLOW = (
    variant("priority-push", PUSH, TWICE_BULLMQ, priorities=9),
    variant("priority-drain", DRAIN, TWICE_BULLMQ, priorities=9),
    variant("delayed-push", PUSH, TWICE_BULLMQ, delay=HOUR),
    variant("delayed-drain", DRAIN, TWICE_BULLMQ, delay=0.05),
    variant("rate-limit", DRAIN, TWICE_BULLMQ, rate=NEVER_REACHED),
    variant("max-running", DRAIN, TWICE_BULLMQ, max_running=25),
    variant("progress", DRAIN, TWICE_BULLMQ, progress=True),
    Workload("cancel", Plan("cancel", callers=50), (TWICE_BULLMQ,)),
    variant("debounce", PUSH, TWICE_BULLMQ, ids=100, delay=HOUR),
    variant("fan-in-push", PUSH, TWICE_BULLMQ, fan_in=True, batch=10, count=500),
    variant("fan-in-drain", DRAIN, TWICE_BULLMQ, fan_in=True, batch=10),
    variant("batches", DRAIN, interface="batches"),
    variant("middleware", DRAIN, middleware=True),
    variant("expires-push", PUSH, expires=HOUR),
    variant("expires-drain", DRAIN, expires=HOUR),
    variant("max-waiting", PUSH, max_waiting=NEVER_REACHED),
)

SIZES = tuple(
    Workload(
        f"{plan.shape}-{label}",
        replace(plan, count=count, size=size, echo=True),
        everyone(1, 1, bare),
    )
    for label, size, count, bare in (
        ("100b", 100, 50, None),
        ("10kb", 10_000, 50, None),
        ("1mb", 1_000_000, 10, 1 / 1.5),
    )
    for plan in (Plan("push"), Plan("drain", concurrency=10), Plan("call"))
)

TWICE_SIDEKIQ = (Versus((SIDEKIQ,), 2),)

INTEROP = (
    Workload("sidekiq-push-50", replace(PUSH.plan, sidekiq=True), TWICE_SIDEKIQ),
    Workload("sidekiq-push-many", replace(PUSH_MANY.plan, sidekiq=True), TWICE_SIDEKIQ),
    Workload("sidekiq-feed", Plan("feed", count=1000, keys=1000, sidekiq=True)),
)

GROUPS = {"core": CORE, "keys": KEYS, "flow": FLOW, "sizes": SIZES, "sidekiq": INTEROP}

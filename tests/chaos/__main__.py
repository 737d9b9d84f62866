"""Run the ledger under seeded random faults, and print the figures."""

import argparse
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos.audit import audit
from tests.chaos.stages import STAGES
from tests.chaos.trial import run_trial


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--topology", action="append", choices=STAGES, help="default: all")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--seconds", type=positive, default=30, help="of faults, on each topology")
    parser.add_argument("--documents", type=positive, default=60_000, help="on each topology")
    options = parser.parse_args()
    print(f"seed {options.seed}")
    verdicts = [try_on(topology, options) for topology in options.topology or STAGES]
    return 0 if all(verdicts) else 1


def positive(text):
    if (number := int(text)) <= 0:
        raise ValueError(text)
    return number


def try_on(topology, options):
    folder, started = Path(tempfile.mkdtemp(prefix=f"chaos-{topology}-")), time.monotonic()
    ledger = run_trial(
        topology, folder, seed=options.seed, seconds=options.seconds, documents=options.documents
    )
    breaches = audit(ledger)
    kinds = ", ".join(f"{name} {count}" for name, count in sorted(ledger.faults.items()))
    figures = {
        "acknowledged pushes": len(ledger.acknowledged),
        "uncertain pushes": len(ledger.uncertain),
        "faults": ledger.faults.total(),
        "repeated runs": ledger.repeats(),
        "failed by crashes": sum(it.error == "ConsumerCrashed" for it in ledger.outcomes),
        "keyed runs checked": sum(bool(it.key and not it.was_frozen) for it in ledger.runs),
        "keyed runs frozen": sum(bool(it.key and it.was_frozen) for it in ledger.runs),
        **dict.fromkeys(["lost", "out of order", "overlapped"], 0),
        **{kind: len(cases) for kind, cases in breaches.items()},
    }
    print(f"\n{topology}, {time.monotonic() - started:.0f} s: {kinds}")
    for name, figure in figures.items():
        print(f"  {name:22}{figure:>11,}", flush=True)
    for kind, cases in breaches.items():
        print(f"BROKEN, {kind}:", *cases[:3], sep="\n  ")
    if breaches:
        print(f"The journals are in {folder}")
    else:
        shutil.rmtree(folder)
    return not breaches


if __name__ == "__main__":
    sys.exit(main())

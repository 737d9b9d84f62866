"""Turns samples into figures, ratios and verdicts, as data and as text."""

from collections.abc import Iterator, Mapping
from typing import Any

from benchmarks.contenders import OURS
from benchmarks.runner import Entry
from benchmarks.workloads import Workload

Entries = Mapping[tuple[Workload, str], Entry]
Summary = dict[str, Any]


def summarize(workload: Workload, entries: Entries) -> Summary:
    return {
        "unit": workload.metric.unit,
        "figures": {
            name: {"median": entry.figure, "samples": entry.samples}
            for (measured, name), entry in entries.items()
            if measured == workload
        },
        "comparisons": list(compare(workload, entries)),
    }


def compare(workload: Workload, entries: Entries) -> Iterator[Summary]:
    """Yield each comparison of which both sides were measured."""

    def figure(measured: Workload, name: str) -> float | None:
        entry = entries.get((measured, name))
        return entry.figure if entry else None

    ours = figure(workload, OURS.name)
    if ours is None:
        return
    if workload.at_most is not None:
        yield {"at_most": workload.at_most, "met": ours <= workload.at_most}
    for versus in workload.comparisons:
        measured = versus.workload or workload
        ratios = {
            rival.name: workload.metric.advantage(ours, theirs)
            for rival in versus.rivals
            if (theirs := figure(measured, rival.name))
        }
        if ratios:
            best = min(ratios, key=ratios.__getitem__)
            yield {
                "against": best if measured == workload else f"{best} on {measured.name}",
                "ratio": ratios[best],
                "goal": versus.goal,
                "met": None if versus.goal is None else ratios[best] >= versus.goal,
            }


def render(summaries: Mapping[str, Summary]) -> Iterator[str]:
    for name, summary in summaries.items():
        yield f"\n{name} ({summary['unit']})"
        for contender, figure in summary["figures"].items():
            yield f"  {contender:<14}{render_figure(figure['median'], figure['samples'])}"
        for comparison in summary["comparisons"]:
            yield f"  > {render_comparison(comparison)}"
    goals = [
        (name, comparison["met"])
        for name, summary in summaries.items()
        for comparison in summary["comparisons"]
        if comparison["met"] is not None
    ]
    yield f"\n{sum(met for _, met in goals)} of {len(goals)} goals met"
    if missed := dict.fromkeys(name for name, met in goals if not met):
        yield f"Missed in: {', '.join(missed)}"


def render_figure(middle: float | None, samples: list[float]) -> str:
    if middle is None:
        return f"{'FAILED':>10}"
    style = ",.0f" if middle >= 100 else ".2f"
    spread = f"  ({min(samples):{style}} to {max(samples):{style}})" if len(samples) > 1 else ""
    return f"{middle:>10{style}}{spread}"


def render_comparison(comparison: Summary) -> str:
    verdict = "met" if comparison["met"] else "MISSED"
    if "at_most" in comparison:
        return f"goal at most {comparison['at_most']:g}: {verdict}"
    ratio = f"{comparison['ratio']:.2f}x {comparison['against']}"
    if comparison["goal"] is None:
        return ratio
    return f"{ratio}, goal {comparison['goal']:.2g}x: {verdict}"

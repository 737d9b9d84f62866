"""Print the Markdown tables for docs/performance.md, and draw its chart, from `--json` results."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.contenders import BULLMQ, OURS, PYTHON_PEERS, ROOT
from benchmarks.metrics import RATE
from benchmarks.report import Summary, number, render_comparison
from benchmarks.workloads import CORE, GROUPS

TITLES = {
    "push-1": "One task pushing",
    "push-50": "50 tasks pushing",
    "push-many": "Pushing 1,000 a call",
    "drain-1": "Consuming, concurrency 1",
    "drain-50": "Consuming, concurrency 50",
    "call-50": "Push and wait, 50 callers",
    "call-1": "Push and wait, one caller",
    "memory": "Redis memory",
}
COLORS = ("#0b7285", "#adb5bd", "#adb5bd")
STYLE = {
    "svg.fonttype": "none",  # text stays text
    "svg.hashsalt": "speed",  # the same figures give the same file
    "font.size": 9,
}


def tables(summaries: dict[str, Summary]) -> Iterator[str]:
    for group, workloads in GROUPS.items():
        if names := [workload.name for workload in workloads if workload.name in summaries]:
            yield f"### {group.capitalize()}\n"
            yield "| Workload | aioredisq | Unit | Compared |\n|---|--:|---|---|"
            yield from (row(name, summaries[name]) for name in names)
            yield ""


def row(name: str, summary: Summary) -> str:
    ours = summary["figures"].get(summary["ours"])
    figure = number(ours["median"]) if ours else ""
    comparisons = "<br>".join(map(render_comparison, summary["comparisons"]))
    return f"| `{name}` | {figure} | {summary['unit']} | {comparisons} |"


def bars(name: str, summary: Summary) -> dict[str, float]:
    """Ours, BullMQ's and the best Python peer's."""
    medians = {who: it["median"] for who, it in summary["figures"].items() if it["median"]}
    metric = next(workload.metric for workload in CORE if workload.name == name)
    peers = [peer.name for peer in PYTHON_PEERS if peer.name in medians]
    best = min(peers, key=lambda peer: metric.advantage(1, medians[peer]), default=None)
    return {who: medians[who] for who in (OURS.name, BULLMQ.name, best) if who in medians}


def draw_panel(axes: Axes, name: str, summary: Summary) -> None:
    figures, unit = bars(name, summary), summary["unit"]
    drawn = axes.barh(list(figures), list(figures.values()), color=COLORS, height=0.7)
    axes.bar_label(drawn, [number(figure) for figure in figures.values()], padding=3)
    axes.set_title(TITLES[name], loc="left", fontsize=10, fontweight="bold", pad=16)
    note = unit if unit == RATE.unit else f"{unit} (less is better)"
    axes.annotate(note, (0, 1), (0, 3), "axes fraction", "offset points", color="#666666")
    axes.set(xticks=[], xmargin=0.25, yinverted=True)
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def draw_chart(summaries: dict[str, Summary], path: Path) -> None:
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(8.5, 5.6), layout="constrained")
        figure.get_layout_engine().set(hspace=0.12, w_pad=0.15, h_pad=0.08)
        for axes, name in zip(figure.subplots(4, 2).flat, TITLES, strict=True):
            draw_panel(axes, name, summaries[name])
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.publish", description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, help="later files override earlier ones")
    parser.add_argument("--chart", type=Path, default=ROOT / "docs/images/speed.svg")
    arguments = parser.parse_args()
    summaries = {}
    for path in arguments.results:
        result = json.loads(path.read_text())
        if result["shrink"] != 1:
            parser.error(f"{path} is from a run with --shrink, so its names overstate its sizes")
        for name, summary in result["workloads"].items():
            # A run that only needs a workload to compare with measures it without the peers.
            if len(summary["figures"]) >= len(summaries.get(name, summary)["figures"]):
                summaries[name] = summary
    print(*tables(summaries), sep="\n")
    if missing := [name for name in TITLES if name not in summaries]:
        parser.exit(message=f"No chart: it also needs {', '.join(missing)}\n")
    draw_chart(summaries, arguments.chart)


if __name__ == "__main__":
    main()

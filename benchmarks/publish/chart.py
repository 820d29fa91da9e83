"""One line for each benchmark, and on it one dot for each case."""

from __future__ import annotations

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.publish.ratios import leads
from benchmarks.publish.tables import in_order
from benchmarks.table import Record

AHEAD, BEHIND = "#1b6ca8", "#d95f02"
LEAST, MOST = 0.1, 100  # a dot beyond these is drawn at the edge
_STYLE = {"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "pyrobust"}


@matplotlib.rc_context(_STYLE)
def draw(results: Record, path: Path) -> None:
    lines = {name: ratios for name, rows in in_order(results) if (ratios := leads(rows))}
    figure = Figure(figsize=(7, 0.17 * len(lines) + 0.8))
    axes = figure.subplots()
    dots = [(ratio, place) for place, ratios in enumerate(lines.values()) for ratio in ratios]
    for colour, is_behind in (AHEAD, False), (BEHIND, True):
        chosen = [(min(max(x, LEAST), MOST), y) for x, y in dots if (x < 1) == is_behind]
        axes.plot(*zip(*chosen), "o", color=colour, ms=5, mew=0, alpha=0.7, clip_on=False)
    axes.set_yticks(range(len(lines)), list(lines))
    axes.set(xscale="log", xlim=(LEAST, MOST), ylim=(len(lines), -1))
    ticks = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100]
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    axes.minorticks_off()
    axes.tick_params(length=0, labeltop=True)
    axes.set_title("pyrobust's lead over the best peer. Each dot is one case.", pad=20)
    axes.grid(color="#e8e8e8")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[:].set_visible(False)
    figure.savefig(path, bbox_inches="tight", metadata={"Date": None, "Creator": None})

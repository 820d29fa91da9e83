"""``python -m benchmarks.publish`` redraws the README's figures, the page and its chart."""

from __future__ import annotations

import json
import re
from pathlib import Path

from benchmarks import faults
from benchmarks.publish import headlines, tables
from benchmarks.table import RESULTS, Record

ROOT = Path(__file__).parents[2]
PAGES, CHART = ("README.md", "docs/benchmarks.md"), "docs/benchmarks.svg"
_MARKED = re.compile(r"(<!-- results: ([^>]*) -->\n).*?(<!-- end -->)", re.DOTALL)


def _load(path: Path) -> Record:
    return json.loads(path.read_text())


def _section(key: str, folder: Path) -> str:
    if key == "faults":
        path = folder / "faults.json"
        return faults.markdown(_load(path)) if path.exists() else "Its last run did not finish."
    results = _load(folder / "cpu.json")
    makers = {"headlines": headlines.table, "losses": tables.losses, "machine": tables.machine}
    return makers[key](results) if key in makers else tables.summary(results, key)


def filled(text: str, folder: Path = RESULTS) -> str:
    """`text`, with all that lies between each pair of markers made anew."""
    return _MARKED.sub(lambda found: f"{found[1]}{_section(found[2], folder)}\n{found[3]}", text)


def main(folder: Path = RESULTS, root: Path = ROOT) -> None:
    from benchmarks.publish import chart

    for page in PAGES:
        (root / page).write_text(filled((root / page).read_text(), folder))
    results = _load(folder / "cpu.json")
    chart.draw(results, root / CHART)
    print(f"\nWrote {', '.join(PAGES)} and {CHART}.")
    for headline in headlines.HEADLINES:
        if not headline.rows(results):
            print(f"The README lacks {headline.work!r}: {headline.benchmark} has no row for it.")

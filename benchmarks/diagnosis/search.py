"""The whole command, from the interpreter's start. No peer finds a sample that aborts."""

from __future__ import annotations

import time
from collections.abc import Iterator

from benchmarks.diagnosis.subjects import run_command
from benchmarks.harness import OURS, ROUNDS, Figure, Options, Row


def _search(name: str, bad: int, options: Options) -> tuple[float, float]:
    started = time.perf_counter()
    report, megabytes = run_command(name, f"--workers={options.threads}")
    assert [failure["index"] for failure in report["failures"]] == [bad]
    return time.perf_counter() - started, megabytes


def rows(options: Options) -> Iterator[Row]:
    for name, size, bad in (("hundred_thousand", 10**5, 77_777), ("million", 10**6, 777_777)):
        runs = [_search(name, bad, options) for _ in range(ROUNDS)]
        seconds, megabytes = (Figure.of(list(values)) for values in zip(*runs))
        yield Row(
            f"bisect_sample finds one abort among {size:,} cheap samples", {OURS: seconds}, "s"
        )
        yield Row(f"peak memory for {size:,} samples", {OURS: megabytes}, "MB")
    report, _ = run_command("sequence", "--workers=1")
    assert report["indices"] == [1234, 7777]
    replays = {OURS: Figure.exact(report["replays"])}
    yield Row("find a two-sample sequence among 10,000", replays, "replays")

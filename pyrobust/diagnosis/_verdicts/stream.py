"""Judges the failures of an iterable dataset, which can only be replayed from its start."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from pyrobust import _report
from pyrobust.diagnosis._findings import Finding
from pyrobust.diagnosis._scan import Reproduction, Scan, Suspect
from pyrobust.diagnosis._verdicts import environment
from pyrobust.diagnosis._verdicts.judged import Judged

_EVERY = 8  # so many bad items and no good one


def judge_stream(group: Sequence[Suspect], scan: Scan) -> Judged:
    first, replayer = group[0], group[0].replayer
    failures = [suspect.failure for suspect in group]
    if first.is_batch:
        size, count = len(first.plan.draws(0)), first.batch + 1
        with replayer.runner([replayer.worker]) as runner:
            outcomes = runner.run(itertools.repeat([None] * size, count), epoch=replayer.epoch)
            found = (f for outcome in outcomes for f in outcome.failures if f.phase != "fetch")
            again = next(found, None)
        if again is not None:
            summary = f"Items load, and fail together in {_report.stage(again.phase)}."
            return Judged(Finding("batch", summary, [again, *failures[1:]], needs_company=True))
    elif replayer.alone(first.draw):
        summary = "It fails at the same position when the stream is read again."
        finding = Finding("sample", summary, failures)
        if not scan.passed:
            is_general = len(group) >= _EVERY or first.failure.position == 0
            finding.verdict = "every_sample" if is_general else "sample"
            finding.summary = (
                "No item loads. The cause may be common to all: a stream cannot be read beyond "
                "a crash, so later items were not tried."
                if len(group) < _EVERY
                else f"No item loads: all {len(group)} that were tried fail alike."
            )
        return environment.reconsider(Judged(finding, Reproduction(replayer, [first.draw])))
    elif lacking := environment.for_lack_of_resources(failures):
        return lacking
    summary = "It failed in the scan, and passed when the stream was read again with the same seed."
    return Judged(Finding("flaky", summary, failures, failed=0, loads=1))

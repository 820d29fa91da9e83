"""Which of a script's loaders have been scanned, and whether one must be scanned again."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Hashable, Sequence

from pyrobust.diagnosis._findings import Case, Finding
from pyrobust.diagnosis._settings import CannotRun, Settings
from pyrobust.diagnosis._subject.fingerprint import fingerprint_of
from pyrobust.diagnosis._subject.subject import Examiner, Making, Subject, check_keys, subject_of
from pyrobust.failure import Failure
from pyrobust.loader._replay import AnyLoader

# So many are scanned however long that takes, and more for as long as scans are quick.
_FEWEST_LOADERS, _FEWEST_LOOKS, _QUICK_SECONDS = 16, 3, 30.0
_THOROUGH_LOADERS = 4  # later ones get no spare passes
_GLANCE_SECONDS = 2.0
_CHANGED_AGAIN = "later changes to the dataset"


@dataclasses.dataclass
class _Scanned:
    loader: AnyLoader  # which also keeps its dataset's id from being used again
    making: Making
    states: set[int]
    case: Case | None = None


class Looks:
    def __init__(self, examiner: Examiner, making: Callable[[int], Making]) -> None:
        self._examiner, self._making = examiner, making
        self._scanned: dict[Hashable, _Scanned] = {}
        self._latest: dict[int, _Scanned] = {}  # by the loader's number
        self._seconds = 0.0
        self.refusal: CannotRun | None = None  # of a loader that could not be scanned

    @property
    def has_had_enough(self) -> bool:
        return len(self._scanned) >= _FEWEST_LOADERS and self._seconds > _QUICK_SECONDS

    def knows(self, number: int) -> bool:
        return number in self._latest

    def case_of(self, number: int) -> Case | None:
        return self._latest[number].case if self.knows(number) else None

    def look(self, number: int, loader: AnyLoader) -> bool:
        """Scans it, unless it is as it was. Says whether it is a new loader."""
        set_up, state = fingerprint_of(loader)
        settings, is_new = self._examiner.settings, set_up not in self._scanned
        if is_new:
            self._scanned[set_up] = _Scanned(loader, self._making(number), set())
        scanned = self._latest[number] = self._scanned[set_up]
        if state in scanned.states:
            return False
        if len(self._scanned) > _THOROUGH_LOADERS or not is_new:
            settings = dataclasses.replace(settings, passes=settings.passes or 1)
        if scanned.case is None:
            # An endless stream must not keep the script from its other loaders.
            glance = dataclasses.replace(settings, stream_seconds=_GLANCE_SECONDS)
            is_bounded = settings.limit or settings.index or self._examiner.report.ranks > 1
            scanned.case = self._scan(loader, scanned.making, settings if is_bounded else glance)
        elif len(scanned.states) < _FEWEST_LOOKS or self._seconds < _QUICK_SECONDS / 3:
            making = dataclasses.replace(self._making(number), look=len(scanned.states) + 1)
            self._look_again(scanned.case, loader, making, settings)
        elif _CHANGED_AGAIN not in scanned.case.not_reached:
            scanned.case.not_reached.append(_CHANGED_AGAIN)
        scanned.states.add(state)
        return is_new

    def finish_streams(self) -> None:
        """Reads to their end those that have only had a glance."""
        cases = self._examiner.report.cases
        for scanned in self._scanned.values():
            glance = scanned.case
            is_owed = glance is not None and glance.ran_out_of_time and glance.is_complete
            if is_owed and not self._examiner.report.findings:
                if fingerprint_of(scanned.loader).state not in scanned.states:
                    continue  # the script may have closed it
                whole = self._scan(scanned.loader, scanned.making, self._examiner.settings)
                if glance is not None and whole is not None:
                    whole.add_alerts(glance.alerts)
                    cases[cases.index(glance)] = cases.pop()

    def account_for(self, number: int, loader: AnyLoader, failures: Sequence[Failure]) -> None:
        """For failures that the script met in its own loop."""
        first = failures[0]
        key = first.position if first.index is None and first.phase == "fetch" else first.index
        keys = list(first.indices) if key is None else [key]
        settings = dataclasses.replace(self._examiner.settings, index=keys, resume=None)
        making = dataclasses.replace(self._making(number), look=self._next_look(number))
        subject = subject_of(loader, settings, making)
        case = self._examine(subject, dataclasses.replace(settings, sample_seed=first.sample_seed))
        if not case.findings:
            summary = "It failed while the script ran, and passed in the replays that followed."
            finding = Finding("flaky", summary, list(failures), doubt="It may pass, as they did.")
            if subject.description and subject.description.options.device and first.indices:
                summary = "The samples load, and their batch fails on the way to the device."
                finding = Finding("batch", summary, list(failures), needs_company=True)
            case.findings.append(finding)
            self._examiner.conclude(case, subject)

    def _next_look(self, number: int) -> int:
        return len(self._latest[number].states) + 1 if self.knows(number) else 1

    def _look_again(
        self, first: Case, loader: AnyLoader, making: Making, settings: Settings
    ) -> None:
        glance = dataclasses.replace(settings, stream_seconds=_GLANCE_SECONDS)
        case = self._scan(loader, making, glance if first.ran_out_of_time else settings)
        if case is None:
            return
        for finding in case.findings:
            finding.notes.append("It passed at first: the script has changed it since.")
        if case.is_complete and not case.findings:  # one entry for a loader is enough
            self._examiner.report.cases.pop()
            first.loads += case.loads
            first.add_alerts(case.all_alerts())
            first.changes += 1

    def _scan(self, loader: AnyLoader, making: Making, settings: Settings) -> Case | None:
        subject = subject_of(loader, settings, making)
        try:
            check_keys(subject, settings.index)
            if subject.length == 0:
                raise CannotRun(f"{subject.name} gives no samples.")
        except CannotRun as refusal:  # another loader may do
            self.refusal = refusal
            return None
        return self._examine(subject, settings)

    def _examine(self, subject: Subject, settings: Settings) -> Case:
        assert subject.description is not None
        started = time.monotonic()
        # The script must draw the same afterwards, however much was scanned.
        with subject.description.preserved():
            case = self._examiner.examine(subject, settings)
        self._seconds += time.monotonic() - started
        return case

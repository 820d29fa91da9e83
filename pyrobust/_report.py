"""A Failure as text."""

from __future__ import annotations

import collections
import itertools
import re
import reprlib
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Optional

from pyrobust._causes import KnownCause, known_cause

if TYPE_CHECKING:
    from pyrobust.failure import Failure

Rows = dict[str, Sequence[Optional[str]]]  # the lines of each label

_ROW_WIDTH = 89
_FEW_ARRAYS, _SHOWN_ARRAYS = 4, 10
_INNER_FRAMES, _OUTER_FRAMES = 4, 2
_REPEATS = 5
_UNSURE = "It is one of these: the evidence does not say which."
_GLUE = re.compile(r"^(libffi|_ctypes)|  (\S+ )?(pybind11|nanobind|boost::python|std)::")
_SHOWN_STDERR_LINES = 4
_RUNTIME_LIBRARIES = ("libc.so", "libc-", "libpthread", "libstdc++", "libgcc_s")
_STAGES = {
    "start": "unpickling the dataset",
    "init": "worker_init_fn",
    "fetch": "the dataset",
    "getitems": "__getitems__",
    "collate": "collate_fn",
    "transform": "batch_transform",
    "batch_spec": "batch_spec",
    "send": "sending the batch",
    "unpickle": "unpickling the batch",
    "device": "pinning or moving the batch",
    "idle": "waiting for work",
    "step": "the training step",
}
_short = reprlib.Repr()
_short.maxstring = _short.maxother = 120


def printable(text: str) -> str:
    """File names and messages are data: their control characters must not drive the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def listing(items: Sequence[Any], shown: int = 8) -> str:
    rest = f" and {len(items) - shown} more" if len(items) > shown else ""
    return ", ".join(map(str, items[:shown])) + rest


def samples(keys: Sequence[Any]) -> str:
    return f"sample{'s' * (len(keys) != 1)} {listing([_short.repr(key) for key in keys])}"


def stage(phase: str) -> str:
    return _STAGES.get(phase, phase)


def subject(failure: Failure) -> str:
    if failure.index is not None:
        return samples([failure.index])
    if failure.indices:
        return f"{stage(failure.phase)}, on {samples(failure.indices)},"
    of_worker = "" if failure.worker is None else f" of worker {failure.worker}"
    if failure.position is None:
        return stage(failure.phase)
    if failure.phase == "fetch":
        return f"the item at position {failure.position}{of_worker}"
    return f"{stage(failure.phase)}, near position {failure.position}{of_worker},"


def headline(failure: Failure) -> str:
    lines = f"{subject(failure)} {failure.message}".split("\n")
    return "\n    ".join(map(printable, lines))


def details(failure: Failure) -> list[str]:
    return labelled(evidence(failure) | ending(failure, known_cause(failure), _doubt(failure)))


def labelled(rows: Rows) -> list[str]:
    return [
        f"  {'' if row else label:<8} {printable(line)}"
        for label, lines in rows.items()
        for row, line in enumerate(lines)
        if line is not None
    ]


def evidence(failure: Failure) -> Rows:
    has_bare_seed = failure.sample_seed is not None and not failure.replay
    return {
        "source": [failure.source],
        "files": [*failure.candidates, _UNSURE] if failure.candidates else [],
        "at": [failure.location],
        "cycle": _cycle(failure),
        "arrays": _arrays(failure),
        "stderr": _stderr(failure.stderr),
        "native": _native(failure.native_stack),
        "seed": [str(failure.sample_seed)] * has_bare_seed,
    }


def ending(failure: Failure, known: KnownCause | None, doubt: str | None) -> Rows:
    """What to do next. ``doubt`` is why the replay line may not fail."""
    rows: Rows = {"replay": [failure.replay, *wrapped(doubt)] if failure.replay else []}
    if known is not None:
        rows["likely" if known.needs_fork else "cause"] = wrapped(known.cause)
        rows["cure"] = wrapped(known.cure)
    return rows


def wrapped(text: str | None) -> list[str]:
    return textwrap.wrap(text or "", _ROW_WIDTH, break_long_words=False, break_on_hyphens=False)


def _doubt(failure: Failure) -> str | None:
    if failure.outcome == "recovered":
        return "It may pass, as the retry did."
    if failure.epoch:
        return (
            f"It may pass: this was epoch {failure.epoch}, and a replay goes on through short "
            "epochs for only 20 s."
        )
    return None


def _cycle(failure: Failure) -> list[str]:
    """The calls that repeat, in a stack that has no end."""
    if failure.exception != "RecursionError" and failure.kind != "timeout":
        return []
    calls = re.findall(r'^File "(?:.*/)?(.*)", line (\d+), in (.*)$', failure.python_stack, re.M)
    call, times = (collections.Counter(calls).most_common(1) or [(None, 0)])[0]
    if times < _REPEATS:
        return []
    start = calls.index(call)
    lap = calls[start : calls.index(call, start + 1) + 1]
    return wrapped(" -> ".join(f"{function} ({file}:{number})" for file, number, function in lap))


def _arrays(failure: Failure) -> list[str]:
    names = list(failure.arrays)
    if len(names) > _FEW_ARRAYS:
        line = (failure.location or "").partition(":  ")[2]
        names = [n for n in names if n in failure.other_samples or _is_used(n, line)] or names
    shown = {
        name: f"{failure.arrays[name]['dtype']} {tuple(failure.arrays[name]['shape'])}"
        for name in names[:_SHOWN_ARRAYS]
    }
    widths = [max(map(len, column), default=0) for column in (shown, shown.values())]
    lines = []
    for name, shape in shown.items():
        others = failure.other_samples.get(name)
        column = f"    other samples: {others}" if others else ""
        lines.append(f"{name:<{widths[0]}}  {shape:<{widths[1]}}{column}".rstrip())
    hidden = len(failure.arrays) - len(shown)
    return lines + [f"and {hidden} more in failure.arrays"] * (hidden > 0)


def _is_used(array: str, line: str) -> bool:
    """Whether the line names it, or passes on the whole of what holds it."""
    words = re.findall(r"\w+", array) or [""]
    is_passed = re.search(rf"[(,=]\s*\**{words[0]}\s*[,)]", line)
    return bool(is_passed) or set(words) <= set(re.findall(r"\w+", line))


def _stderr(text: str) -> list[str]:
    times = collections.Counter(_brief_stderr(line) for line in text.splitlines() if line.strip())
    lines = [line + f" ({n} times)" * (n > 1) for line, n in times.items()]
    return lines[-_SHOWN_STDERR_LINES:]


def _brief_stderr(line: str) -> str:
    # glibc prints "program: folder/file:line: a very long signature: Assertion `...' failed."
    if found := re.search(r"([^/\s:]+:\d+): .*(Assertion .*)", line[:4000]):
        line = f"{found[1]}: {found[2]}"
    return line if len(line) <= 300 else f"{line[:150]} ... {line[-150:]}"


def _native(stack: str) -> list[str]:
    parts = [line.rpartition("  ")[::2] for line in stack.splitlines()]
    frames = [(library.rpartition("/")[2], _brief_symbol(symbol)) for library, symbol in parts]
    own = [frame for frame in frames if not frame[0].startswith(_RUNTIME_LIBRARIES)] or frames
    own = [frame for frame in own if not _GLUE.search("  ".join(frame))] or own
    runs = [list(run) for _, run in itertools.groupby(dict.fromkeys(own), _run_of)]
    # Of Eigen's frames, the one that was called says the most. Of bare addresses, the innermost.
    lines = ["  ".join(run[-1 if run[0][1].startswith("Eigen::") else 0]) for run in runs]
    if len(lines) > _INNER_FRAMES + _OUTER_FRAMES + 1:  # what failed, and what was called
        lines[_INNER_FRAMES:-_OUTER_FRAMES] = ["..."]
    return lines


def _run_of(frame: tuple[str, str]) -> tuple[str, str]:
    """The same for neighbouring frames of which one is enough."""
    library, symbol = frame
    return library, next((start for start in ("Eigen::", "0x") if symbol.startswith(start)), symbol)


def _brief_symbol(symbol: str) -> str:
    """Drops template arguments, parameters and the return type."""
    symbol = symbol.replace("(anonymous namespace)::", "")
    removed = 1
    while removed:
        symbol, removed = re.subn(r"<[^<>]*>", "", symbol)
    name, call, _ = symbol.replace("operator()", "operator").partition("(")
    return name.strip().rpartition(" ")[2] + "(...)" if call else name

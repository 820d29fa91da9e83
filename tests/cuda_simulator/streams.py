"""Streams and events that do their work at once, and note what a GPU would leave unordered.

Each stream, each event and the host know how far they have seen every stream get.
"""

from __future__ import annotations

import contextlib
import itertools
import threading
import time
from collections import Counter
from collections.abc import Iterator

import torch

DEVICE = torch.device("cuda", 0)
hazards: list[str] = []
_seen_by_host: Counter[Stream] = Counter()
_handles = itertools.count()


class Event:
    def __init__(self, enable_timing: bool = False) -> None:
        self.seen: Counter[Stream] = Counter()
        self._time = 0.0

    def record(self, stream: Stream | None = None) -> None:
        self.seen, self._time = (stream or current_stream()).seen.copy(), time.perf_counter()

    def synchronize(self) -> None:
        _seen_by_host.update(self.seen - _seen_by_host)

    def query(self) -> bool:
        return not self.seen - _seen_by_host

    def elapsed_time(self, end: Event) -> float:
        return 1e3 * (end._time - self._time)


class Stream:
    device = DEVICE

    def __init__(self, device: object = None) -> None:
        self.cuda_stream = next(_handles)
        self.seen: Counter[Stream] = Counter()

    def __repr__(self) -> str:
        return f"stream {self.cuda_stream}"

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        self.seen |= event.seen

    def wait_stream(self, stream: Stream) -> None:
        self.seen |= stream.seen

    def synchronize(self) -> None:
        self.record_event().synchronize()

    def is_capturing(self) -> bool:
        return torch.cuda.is_current_stream_capturing()

    def follows(self, stream: Stream, step: int) -> bool:
        return max(self.seen[stream], _seen_by_host[stream]) >= step


DEFAULT = Stream()
_used_streams = {DEFAULT}
_thread = threading.local()


def current_stream(device: object = None) -> Stream:
    return getattr(_thread, "stream", DEFAULT)


@contextlib.contextmanager
def use_stream(stream: Stream) -> Iterator[None]:
    _used_streams.add(stream)
    before, _thread.stream = current_stream(), stream
    try:
        yield
    finally:
        _thread.stream = before


def synchronize(device: object = None) -> None:
    for stream in _used_streams:
        stream.synchronize()


class Usage:
    """The last use of one allocation by each stream."""

    def __init__(self) -> None:
        self._home = current_stream()
        self._writes: dict[Stream, int] = {}
        self._uses: dict[Stream, int] = {}
        self.recorded: set[Stream] = set()

    def note(self, operation: str, *, writes: bool) -> None:
        stream = current_stream()
        for other, step in (self._uses if writes else self._writes).items():
            if not stream.follows(other, step):
                hazards.append(f"{operation} on {stream} does not wait for a tensor of {other}")
        stream.seen[stream] += 1
        self._uses[stream] = stream.seen[stream]
        if writes:
            self._writes = {stream: stream.seen[stream]}

    def __del__(self) -> None:
        """torch's allocator hands a freed block straight back to the stream that made it."""
        for stream, step in self._uses.items():
            if stream not in self.recorded and not self._home.follows(stream, step):
                hazards.append(
                    f"a tensor of {self._home} is freed while {stream} may still use it, "
                    "with no record_stream"
                )

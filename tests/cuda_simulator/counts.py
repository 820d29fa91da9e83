"""What a call asks of the GPU. These are counts, not timings, and are the same on every run."""

from __future__ import annotations

import re
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Launch:
    kernel: str
    blocks: int
    threads: int
    shared_bytes: int
    instructions: int  # PTX statements, for each thread that reaches them
    warp_instructions: int  # the same, once for all the lanes of a warp that are in step
    fp64_operations: int  # conversions and comparisons too
    bytes_read: int  # of global memory, as threads ask for them, so before any cache
    bytes_written: int
    local_bytes: int

    @property
    def short_name(self) -> str:
        name = re.sub(r"\(anonymous namespace\)::|\w+::|^void ", "", self.kernel)
        return name[:70]


@dataclass
class Counts:
    launches: list[Launch] = field(default_factory=list)
    memsets: int = 0
    copies: int = 0
    syncs: int = 0  # torch's too, such as .item() and blocking copies
    workspaces: int = 0
    torch_operations: list[str] = field(default_factory=list)  # that work on the device

    def total(self, name: str) -> int:
        """Of one of the counts of a Launch."""
        return sum(getattr(launch, name) for launch in self.launches)

    def __str__(self) -> str:
        columns = ["blocks", "threads", "instructions", "warp_instructions", "fp64_operations"]
        columns += ["bytes_read", "bytes_written", "local_bytes"]
        lines = ["  ".join([*columns, "kernel"])]
        for launch in self.launches:
            cells = [f"{getattr(launch, name):>{len(name)}}" for name in columns]
            lines.append("  ".join([*cells, launch.short_name]))
        lines.append(
            f"{len(self.launches)} launches, {self.memsets} memsets, {self.copies} copies, "
            f"{self.syncs} syncs, {self.workspaces} workspaces, torch: {self.torch_operations}"
        )
        return "\n".join(lines)

import mmap
import re
from pathlib import Path

import numpy as np
import pytest
import torch

from pyrobust import points
from pyrobust._ops import recycling

CLOUD = np.ones((300_000, 3), np.float32)
NEEDS_SOUND_DLPACK = pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "1.24.0", reason="it frees an export without the GIL"
)


def shifted(by, container=np.asarray):
    pose = np.eye(4)
    pose[:3, 3] = by
    return points.transform(container(CLOUD), pose)


def test_a_dropped_result_is_used_again():
    size = 50 << 20  # malloc would unmap it, and give zeros the next time
    recycling.empty((size,), "uint8", size).fill(9)
    assert recycling.empty((size,), "uint8", size).all()


def lazily_freed_bytes():
    text = Path("/proc/self/smaps_rollup").read_text()
    return int(re.search(r"LazyFree:\s+(\d+) kB", text)[1]) << 10


def test_a_very_large_result_is_kept_only_until_the_kernel_wants_it():
    size = 140 << 20
    recycling._reclaimable.clear()
    before, first = lazily_freed_bytes(), recycling.empty((size,), "uint8", size)
    first.fill(9)
    address, view = first.ctypes.data, first[5:]
    del first
    assert lazily_freed_bytes() - before < 0.1 * size and view.all()
    del view
    if not recycling._reclaimable:
        pytest.skip("this kernel has no MADV_FREE")
    assert lazily_freed_bytes() - before > 0.9 * size

    second = recycling.empty((size,), "uint8", size)
    second.fill(7)
    pages = address + -address % mmap.PAGESIZE
    recycling._madvise(pages, size - mmap.PAGESIZE, 21)  # MADV_PAGEOUT: as if memory were short
    assert second.ctypes.data == address and second.min() == 7
    del second
    other = recycling.empty((2 * size,), "uint8", 2 * size)
    assert not recycling._reclaimable and other.nbytes == 2 * size


@pytest.mark.parametrize(
    ("container", "view"),
    [
        (np.asarray, lambda array: array[::2].T[:2]),
        (np.asarray, memoryview),
        (np.asarray, torch.from_numpy),
        pytest.param(np.asarray, torch.from_dlpack, marks=NEEDS_SOUND_DLPACK),
        (torch.from_numpy, lambda tensor: tensor[5:].detach()),
        (torch.from_numpy, lambda tensor: tensor.numpy()[5:]),
    ],
)
def test_any_view_keeps_its_values(container, view):
    kept = view(shifted(1, container))
    later = [shifted(7, container) for _ in range(6)]
    assert (np.asarray(kept) == 2).all() and all((each == 8).all() for each in later)


@pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="none here")
def test_a_result_too_large_to_keep_asks_for_huge_pages(monkeypatch):
    monkeypatch.setattr(recycling, "LARGEST", recycling.SMALLEST)
    asked, ask = [], recycling.prefer_huge_pages
    monkeypatch.setattr(recycling, "prefer_huge_pages", lambda *block: asked.append(block))
    result = shifted(1, torch.from_numpy)
    assert asked == [(result.data_ptr(), CLOUD.nbytes)] and (result == 2).all()

    fresh = np.frombuffer(mmap.mmap(-1, 4 << 20, mmap.MAP_PRIVATE), np.uint8)
    ask(fresh.ctypes.data + 64, fresh.nbytes - 64)
    smaps = Path("/proc/self/smaps").read_text()
    advised = re.findall(r"^(\w+)-(\w+) .*\n(?:[A-Z].*\n)*?VmFlags:.* hg", smaps, re.MULTILINE)
    first, last = fresh.ctypes.data, fresh.ctypes.data + fresh.nbytes
    assert any(int(start, 16) <= first and last <= int(end, 16) for start, end in advised)

"""Gives this process a simulated GPU: the stand-in for torch.cuda, and ops that run their PTX."""

from __future__ import annotations

import contextlib
import ctypes
import importlib.util
import sys
import weakref
from collections.abc import Callable, Iterator
from types import ModuleType
from unittest import mock

import torch

import pyrobust
from tests.cuda_simulator import build, ptx, streams
from tests.cuda_simulator.counts import Counts, Launch
from tests.cuda_simulator.fake_cuda import fake_cuda
from tests.cuda_simulator.tensors import Gpu, storage_of, usage_of

_DLPACK_CUDA = 2
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class KernelFault(AssertionError):
    pass


class _DLTensorStart(ctypes.Structure):
    _fields_ = (("data", ctypes.c_uint64), ("device_type", ctypes.c_int32))


def _load_module() -> ModuleType:
    name, path = "pyrobust._native", build.module_path()
    assert name not in sys.modules, "the simulation must start before any op is imported"
    spec = importlib.util.spec_from_file_location(name, path)
    sys.modules[name] = pyrobust._native = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(pyrobust._native)
    simulator = pyrobust._native.simulator
    for unit, address in enumerate(simulator.fatbins()):
        simulator.set_ptx(unit, ptx.in_fatbin(address))
    return simulator


class Simulation:
    def __init__(self, gpu: Gpu, simulator: ModuleType) -> None:
        self._gpu, self._simulator = gpu, simulator

    def set_reversed(self, is_reversed: bool) -> None:
        """Reverses blocks, warps and atomics, changes the garbage, and keeps workspaces apart."""
        self._simulator.share_workspaces(not is_reversed)
        self._simulator.set_reversed(is_reversed)
        self._gpu.garbage = 0xFF if is_reversed else 0x5A

    def take_counts(self) -> Counts:
        """Since they were last taken. Raises a kernel's fault, even one that was swallowed."""
        counts, self._gpu.counts = self._gpu.counts, Counts()
        activity = self._simulator.take_activity()
        if activity["fault"]:
            raise KernelFault(activity["fault"])
        counts.launches = [Launch(**launch) for launch in activity["launches"]]
        counts.memsets += activity["memsets"]
        counts.copies += activity["copies"]
        counts.syncs += activity["syncs"]
        return counts

    def device_address(self, tensor: torch.Tensor) -> int:
        storage = storage_of(tensor)
        place = storage.data_ptr(), storage.nbytes()
        if getattr(storage, "mapped_from", None) != place:
            storage.mapped_from, storage.address = place, self._simulator.map(*place)
            weakref.finalize(storage.usage, self._simulator.unmap, storage.address)
        return storage.address + tensor.storage_offset() * tensor.element_size()

    def _patches(self) -> Iterator[contextlib.AbstractContextManager[object]]:
        from pyrobust._ops import containers
        from pyrobust._ops.call import Call

        to_dlpack, workspace = containers.to_dlpack, Call.workspace

        def exported(tensor: torch.Tensor) -> object:
            capsule = to_dlpack(tensor)
            if usage := usage_of(tensor):
                usage.note("an op", writes=False)
                start = _DLTensorStart.from_address(_capsule_pointer(capsule, b"dltensor"))
                start.data, start.device_type = self.device_address(tensor), _DLPACK_CUDA
                self._simulator.set_stream(streams.current_stream().cuda_stream)
                if self._gpu.capture:
                    self._gpu.capture(lambda: tensor)  # a graph's memory lasts as long as it
            return capsule

        def counted_workspace(call: Call, size: int) -> object:
            self._gpu.counts.workspaces += 1
            return workspace(call, size)

        yield mock.patch.object(containers, "to_dlpack", exported)
        yield mock.patch.object(Call, "workspace", counted_workspace)
        yield mock.patch.multiple(torch.cuda, CUDAGraph=_Graph, graph=self._capturing)

    @contextlib.contextmanager
    def _capturing(self, graph: _Graph) -> Iterator[None]:
        def end_native_part() -> None:
            part = self._simulator.end_capture()
            graph.steps.append(lambda: self._simulator.replay(part))

        def add(step: Callable[[], object]) -> None:
            end_native_part()
            graph.steps.append(step)
            self._simulator.begin_capture()

        streams.synchronize()
        self._simulator.begin_capture()
        self._gpu.capture = add
        try:
            with streams.use_stream(streams.Stream()):
                yield
        finally:
            self._gpu.capture = None
            end_native_part()
            streams.synchronize()


class _Graph:
    def __init__(self) -> None:
        self.steps: list[Callable[[], object]] = []

    def replay(self) -> None:
        for step in self.steps:
            step()


current: Simulation | None = None


@contextlib.contextmanager
def simulated_gpu() -> Iterator[Simulation]:
    global current
    with fake_cuda() as gpu, contextlib.ExitStack() as stack:
        current = Simulation(gpu, _load_module())
        for patch in current._patches():
            stack.enter_context(patch)
        yield current

"""CPU tensors that say that they are on a GPU, and follow CUDA's rules.

A tensor is on the device if its storage has a `usage`, so its views are too.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator

import torch
from torch.overrides import TorchFunctionMode

from tests.cuda_simulator import streams
from tests.cuda_simulator.counts import Counts

_PROPERTIES = {"device": streams.DEVICE, "is_cuda": True, "is_cpu": False}
_TO_PYTHON = {"item", "tolist", "equal", "allclose", "__bool__", "__int__", "__float__"}
_TO_PYTHON |= {"__index__", "__repr__", "__format__"}
_SIZED_BY_VALUES = {"nonzero", "unique", "masked_select"}
_ACROSS_DEVICES = {"copy_", "__getitem__", "__setitem__", "_has_compatible_shallow_copy_type"}
_ACROSS_DEVICES |= {"__set__"}
_FROM_HOST_DATA = {"tensor", "as_tensor", "asarray", "new_tensor"}


def leaves(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)


def storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage() if tensor.layout == torch.strided else None


def usage_of(tensor: torch.Tensor) -> streams.Usage | None:
    return getattr(storage_of(tensor), "usage", None)


def is_pinned(tensor: torch.Tensor) -> bool:
    return hasattr(storage_of(tensor), "is_locked")


def _pinned(tensor: torch.Tensor) -> torch.Tensor:
    tensor.untyped_storage().is_locked = True
    return tensor


class Gpu:
    """What the threads of a process share."""

    def __init__(self) -> None:
        self.counts = Counts()
        self.garbage = 0x5A  # what fresh memory holds
        # While a graph is captured, takes the work that its replays must do.
        self.capture: Callable[[Callable[[], object]], None] | None = None
        self._process: int | None = None

    def start(self) -> None:
        self._process = self._process or os.getpid()
        if self._process != os.getpid():
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")

    def has_started(self) -> bool:
        return self._process == os.getpid()

    def adopt(self, storage: torch.UntypedStorage, operation: str) -> torch.UntypedStorage:
        self.start()
        storage.usage = streams.Usage()
        storage.usage.note(operation, writes=True)
        return storage

    def sync(self) -> None:
        if self.capture:
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        self.counts.syncs += 1
        streams.current_stream().synchronize()


class CudaRules(TorchFunctionMode):
    def __init__(self, gpu: Gpu) -> None:
        super().__init__()
        self._gpu = gpu

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name == "__get__":
            return self._property(function, args[0])
        if name in ("to", "cuda", "cpu"):
            return self._to(name, *args, **kwargs)
        if name == "pin_memory":
            return args[0] if is_pinned(args[0]) else _pinned(args[0].clone())
        if name == "is_pinned":
            return is_pinned(args[0])
        if name in ("numpy", "__array__") and usage_of(args[0]):
            raise TypeError("can't convert cuda:0 device type tensor to numpy.")
        if kwargs.pop("pin_memory", False):
            return _pinned(function(*args, **kwargs))
        if name != "_parse_to" and kwargs.get("device") is not None:
            return self._make(function, name, args, kwargs)
        return self._compute(function, name, args, kwargs)

    def _property(self, getter, tensor):
        name = getattr(getter.__self__, "__name__", "")
        if name in _PROPERTIES and usage_of(tensor):
            return _PROPERTIES[name]
        value = getter(tensor)
        if name == "grad" and value is not None and usage_of(tensor) and not usage_of(value):
            self._gpu.adopt(value.untyped_storage(), "backward")
        return value

    def _to(self, name, tensor, *args, copy=False, **kwargs):
        was_there = usage_of(tensor) is not None
        if name == "to":
            device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
            if args and isinstance(args[0], torch.Tensor) and usage_of(args[0]):
                device = streams.DEVICE
        else:
            device, dtype, layout = torch.device(name), None, None
            non_blocking = kwargs.get("non_blocking", False)
        goes_there = was_there if device is None else device.type == "cuda"
        options = {"dtype": dtype, "memory_format": layout or torch.preserve_format}
        if goes_there == was_there:
            if not was_there:
                options["device"] = device
            return self._compute(torch.Tensor.to, "to", [tensor], {**options, "copy": copy})
        result = tensor.to(**options, copy=True)
        if goes_there:
            self._gpu.adopt(result.untyped_storage(), "a copy")
        self._cross(tensor, result, non_blocking)
        return result

    def _cross(self, source, target, non_blocking):
        """Only pinned memory is copied while the host goes on."""
        self._gpu.counts.copies += 1
        host, there = (target, source) if usage_of(source) else (source, target)
        usage_of(there).note("a copy", writes=there is target)
        if not (non_blocking and is_pinned(host)):
            self._gpu.sync()

    def _make(self, function, name, args, kwargs):
        device = torch.device(kwargs["device"])
        if device.type not in ("cpu", "cuda"):
            return function(*args, **kwargs)
        result = function(*args, **{**kwargs, "device": "cpu"})
        if name in _FROM_HOST_DATA:
            return self._to("to", result, device)
        if device.type == "cuda":
            self._adopt_results(name, result)
        return result

    def _adopt_results(self, name, results):
        fresh = [t for t in leaves(results) if storage_of(t) is not None and not usage_of(t)]
        for tensor in fresh:
            storage = self._gpu.adopt(tensor.untyped_storage(), name)
            if "empty" in name:
                storage.fill_(self._gpu.garbage)
        if fresh and "empty" not in name:
            self._gpu.counts.torch_operations.append(name)
        return fresh

    def _compute(self, function, name, args, kwargs):
        inputs = list(leaves((args, kwargs)))
        there = [tensor for tensor in inputs if usage_of(tensor)]
        if not there:
            return function(*args, **kwargs)
        if name == "copy_" and len(there) == 1:
            self._cross(args[1], args[0], kwargs.get("non_blocking", any(args[2:])))
            return function(*args, **kwargs)
        is_mixed = any(tensor.dim() and not usage_of(tensor) for tensor in inputs)
        if is_mixed and not (
            name in _ACROSS_DEVICES and (name[:5] != "__get" or usage_of(args[0]))
        ):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")
        versions = [_version(tensor) for tensor in there]
        result = function(*args, **kwargs)
        written = [t for t, version in zip(there, versions) if _version(t) != version]
        fresh = self._adopt_results(name, result)
        if written and not fresh:
            self._gpu.counts.torch_operations.append(name)
        if written or name in _TO_PYTHON or (fresh and "empty" not in name):
            for tensor in filter(usage_of, there):
                usage_of(tensor).note(name, writes=any(tensor is each for each in written))
            if self._gpu.capture:
                self._gpu.capture(lambda: _redo(function, args, kwargs, result, fresh))
        if name in _TO_PYTHON or name in _SIZED_BY_VALUES:
            self._gpu.sync()
        return result


def _version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _redo(function, args, kwargs, result, fresh) -> None:
    with torch._C.DisableTorchFunction():
        for old, new in zip(leaves(result), leaves(function(*args, **kwargs))):
            if any(old is each for each in fresh):
                old.copy_(new)

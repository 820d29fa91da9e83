"""Two ways to run a CUDA schedule: on a GPU, or on the simulator.

A runner is called as ``on_cuda(function, *args, **kwargs)``. Tensors among the arguments go to the
device, views as views, and NumPy arrays stay on the host. Results come back as CPU tensors. The
function runs twice after ``torch.manual_seed(0)``, and must give the same bits. It must be
picklable.
"""

import dataclasses
import io
import os
import signal
import subprocess
import sys
import tempfile
from multiprocessing import Pipe

import torch

from tests.cuda_simulator import build, ptx, simulation
from tests.cuda_simulator.simulation import KernelFault


def encode(value):
    """Plain pickle cannot load a uint16 tensor, and forgets which tensors share memory."""
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return buffer.getvalue()


def decode(data, place=None):
    return torch.load(io.BytesIO(data), place, weights_only=False)


def map_tensors(function, value):
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, (list, tuple)):
        return type(value)(map_tensors(function, item) for item in value)
    if isinstance(value, dict):
        return {key: map_tensors(function, item) for key, item in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.replace(value, **map_tensors(function, vars(value)))
    return value


def in_a_graph(function, *args, **kwargs):
    """For ``on_cuda(in_a_graph, function, ...)``: the result of a replay of the call."""
    function(*args, **kwargs)  # kernels are loaded at their first use, which cannot be captured
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = function(*args, **kwargs)
    graph.replay()
    graph.replay()  # each must start afresh
    torch.cuda.synchronize()
    return result


def _require_same_bits(first, second):
    contents = [], []
    map_tensors(contents[0].append, first)
    map_tensors(contents[1].append, second)
    assert len(contents[0]) == len(contents[1])
    for pair in zip(*contents):
        a, b = (each.flatten().contiguous().view(torch.uint8) for each in pair)
        if not torch.equal(a, b):
            raise KernelFault(
                "the result depends on the order of threads, on uninitialised memory, "
                "or on an undefined value such as that of a division by zero"
            )


class _Runner:
    counts = None  # of the last call, if it was simulated

    @property
    def syncs(self):
        return None if self.counts is None else self.counts.syncs

    def __call__(self, function, *args, **kwargs):
        return self.run(encode((function, args, kwargs)), True)

    def profile(self, function, *args, **kwargs):
        """The counts of a call, which runs only once."""
        self.run(encode((function, args, kwargs)), False)
        return self.counts


class Gpu(_Runner):
    """In this process."""

    def run(self, call, twice):
        first = self._once(call, torch.cuda.default_stream(), is_reversed=False)
        if twice:
            _require_same_bits(first, self._once(call, torch.cuda.Stream(), is_reversed=True))
        return first

    def _once(self, call, stream, is_reversed):
        simulated = simulation.current
        with torch.cuda.stream(stream):
            function, args, kwargs = decode(call, lambda storage, _: storage.cuda())
            torch.manual_seed(0)
            if simulated:
                simulated.set_reversed(is_reversed)
                simulated.take_counts()
            result = function(*args, **kwargs)
            if simulated:
                counts = simulated.take_counts()
                self.counts = self.counts if is_reversed else counts
            return map_tensors(lambda tensor: tensor.cpu(), result)


def _resources(architecture):
    from pyrobust._native import simulator

    texts = map(ptx.in_fatbin, simulator.fatbins())
    return {k: v for text in texts for k, v in ptx.resources(text, architecture).items()}


def _without_running(function, args, kwargs):
    from pyrobust._native import simulator

    simulator.set_idle(True)
    try:
        function(*args, **kwargs)
    finally:
        simulator.set_idle(False)


class Simulator(_Runner):
    """In a server, which starts anew after a crash. Raises build.Unavailable without nvcc."""

    def __init__(self):
        build.build()
        self._process = None

    def queued(self, function, *args, **kwargs):
        """The counts of a call whose kernels do not run, so that its input may be of any size."""
        return self.profile(_without_running, function, args, kwargs)

    def resources(self, architecture):
        """Each kernel's registers, stack and spills on an architecture such as 90."""
        return self.run(encode((_resources, (architecture,), {})), False)

    def run(self, call, twice):
        if self._process is None:
            self._start()
        try:
            self._connection.send((call, twice))
            error, result, self.counts = decode(self._connection.recv_bytes())
        except (EOFError, ConnectionError):
            raise KernelFault(self._last_words()) from None
        except BaseException:
            self.close()
            raise
        if error is not None:
            raise error
        return result

    def close(self):
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._connection.close()
            self._log.close()
            self._process = None

    def _start(self):
        self._connection, theirs = Pipe()
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-m", "tests.cuda_simulator.server", str(theirs.fileno())],
            cwd=build.ROOT,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            pass_fds=[theirs.fileno()],
            stderr=self._log,
        )
        theirs.close()

    def _last_words(self):
        status = self._process.wait()
        self._log.seek(0)
        report = self._log.read(4000)
        self.close()
        if status in (-signal.SIGSEGV, -signal.SIGBUS):
            return f"host code crashed, as it does when it touches device memory\n{report}"
        return f"the simulator ended with status {status}\n{report}"


def run_program(*arguments, simulated=None, cwd=build.ROOT):
    """What a Python program prints, by default on the GPU if there is one."""
    simulated = not torch.cuda.is_available() if simulated is None else simulated
    prefix = ["-m", "tests.cuda_simulator"] * simulated
    path = os.pathsep.join(filter(None, [str(build.ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": path}
    command = [sys.executable, *prefix, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr

"""Spoils the arguments of valid calls. ``python -m tests.ops.mutations COUNT [SEED]`` runs many."""

import faulthandler
import inspect
import math
import random
import sys
import warnings

import numpy as np
import torch

from tests.ops.catalogue import CALLS, takes

ALLOWED = ValueError, TypeError, IndexError
EXTREMES = [
    math.nan,
    math.inf,
    -math.inf,
    0.0,
    -1.0,
    1e-45,
    1e-20,
    1e19,
    3e38,
    -3e38,
    1e300,
    5e-324,
]
COUNTS = [0, -1, 1, 2, 3, 7, 8, 9, 33, 257, 2**31 - 1, 2**31, 2**32, 2**40, 2**61, -(2**63), 2**64]
STRANGERS = [None, "text", b"", (), [], [[]], [1, [2]], {}, object(), 1j, True, np.array(None)]
DTYPES = "f2 f4 f8 >f4 >f8 g i1 i2 i4 i8 >i4 u1 u2 >u2 u4 u8 ? c8 O S1 m8[s]".split()  # noqa: SIM905


def _resized(array, axis, size):
    if array.shape[axis] == 0:
        return array
    return np.take(array, np.arange(size) % array.shape[axis], axis)


def _with_extremes(array, rng):
    array = array.copy()
    if array.dtype.kind == "f":
        values = EXTREMES
    elif array.dtype.kind in "iu":
        values = [0, 1, np.iinfo(array.dtype).min, np.iinfo(array.dtype).max]
    else:
        return array
    for _ in range(rng.choice([1, 3, 50]) if array.size else 0):
        array.flat[rng.randrange(array.size)] = rng.choice(values)
    return array


def _as_tensor(array, rng):
    tensor = torch.from_numpy(array.copy())
    return rng.choice(
        [tensor.clone, tensor.bfloat16, tensor.to_sparse, lambda: tensor.to("meta")]
    )()


def spoil_array(array, rng):
    axis = rng.randrange(max(array.ndim, 1))
    changes = [
        lambda: _resized(array, axis, rng.choice([0, 1, 2, 3, 4, 5, 9, 17, 70])),
        lambda: array[None],
        lambda: array[..., None],
        lambda: array[0],
        lambda: array.T,
        lambda: np.flip(array, axis),
        lambda: array.astype(rng.choice(DTYPES)),
        lambda: np.broadcast_to(array.flat[0], array.shape),
        lambda: np.broadcast_to(array, (rng.choice([0, 2, 2**40]), *array.shape)),
        lambda: np.empty(0, array.dtype).reshape(2**40, 0, *array.shape[-1:]),
        lambda: _as_tensor(array, rng),
        *[lambda: _with_extremes(array, rng)] * 5,
        *[lambda: array * rng.choice(EXTREMES)] * 3,
        lambda: array + rng.choice(EXTREMES),
    ]
    try:
        room = math.prod(max(n, 1) for n in array.shape)  # what a copy takes in older NumPy
        return rng.choice(changes)() if room < 10**6 else array
    except (ValueError, TypeError, IndexError, RuntimeError, OverflowError):
        return array  # this change does not apply to this array


def spoil(value, rng):
    if rng.random() < 0.04:
        return rng.choice(STRANGERS)
    if isinstance(value, np.ndarray):
        return spoil_array(value, rng)
    if isinstance(value, tuple):
        return tuple(spoil(item, rng) if rng.random() < 0.6 else item for item in value)
    if isinstance(value, bool):
        return not value
    return rng.choice(COUNTS if isinstance(value, int) else EXTREMES)


def reshape_together(arguments, rng):
    """Changes a length in every argument that has it, so that the call gets past the checks."""
    arrays = {k: v for k, v in arguments.items() if isinstance(v, np.ndarray)}
    old = rng.choice(next(iter(arrays.values())).shape)
    new = rng.choice([0, 1, 2, 3, 7, 8, 9, 31, 33, 65])
    for key, array in arrays.items():
        for axis in np.flatnonzero(np.array(array.shape) == old):
            arguments[key] = _resized(arguments[key], axis, new)
    for key in arrays.keys() & {"lengths", "query_lengths"}:
        arguments[key] = np.minimum(arguments[key], new)


def spoilt_call(name, seed):
    rng = random.Random(f"{name} {seed}")
    function, arguments = CALLS[name]
    arguments = dict(arguments)
    together = rng.random() < 0.4
    if together:
        reshape_together(arguments, rng)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        for _ in range(rng.choice([0, 1] if together else [1, 1, 2])):
            # An ICP that is asked for billions of iterations is slow, not stuck.
            key = rng.choice([key for key in arguments if key != "max_iterations"])
            arguments[key] = spoil(arguments[key], rng)
    for key, parameter in inspect.signature(function).parameters.items():
        if isinstance(parameter.default, bool) and key != "check_finite" and rng.random() < 0.2:
            arguments[key] = not parameter.default
    if takes(function, "check_finite"):
        arguments["check_finite"] = rng.random() < 0.4
    return function, arguments


def main(count, first=0):
    faulthandler.enable()
    for name in CALLS:
        answered = 0
        for seed in range(first, first + count):
            print(f"trying spoilt_call({name!r}, {seed})", flush=True)
            function, arguments = spoilt_call(name, seed)
            faulthandler.dump_traceback_later(60, exit=True)
            try:
                function(**arguments)
                answered += 1
            except ALLOWED as error:
                assert function.__name__ in str(error), f"the op is not named in: {error}"
        assert 0 < answered < count, f"{name} answered {answered} of {count} calls"
    print("survived")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

"""What is installed, and whether it can share one process."""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import os
import platform
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch

import pyrobust
from pyrobust._doctor.finding import REINSTALL, Finding

# Compiled packages that pose and re-ID code often imports beside torch.
_NEIGHBOURS = ["PIL.Image", "simplejpeg", "imagecodecs", "isal", "cv2", "scipy.spatial", "sklearn"]
_NEIGHBOURS += ["open3d", "faiss", "pycocotools.mask"]
_OPENMP = re.compile(r"/\S*/lib(gomp|iomp5|omp)[-.]\S*")
_OTHER_NUMPY = re.compile(r"numpy|_ARRAY_API", re.IGNORECASE)


def versions() -> Finding:
    found = {
        "pyrobust": pyrobust.__version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "torch's CUDA": torch.version.cuda or "none",
        "numpy": np.__version__,
        "system": platform.platform(),
    }
    return Finding("versions", "ok", _listed(found), details=found)


def build() -> Finding:
    try:
        importlib.import_module("pyrobust._crash")
        info = importlib.import_module("pyrobust._native").build_info()
    except ImportError as error:
        return Finding("build", "error", f"the native code does not load: {error}", REINSTALL)
    return Finding("build", "ok", _listed(info), details=info)


def _listed(values: dict[str, str]) -> str:
    return ", ".join(f"{key.replace('_', ' ')} {value or 'none'}" for key, value in values.items())


def check(modules: Iterable[str] = _NEIGHBOURS) -> Iterator[Finding | str]:
    yield "passing an array from NumPy to torch"
    try:
        torch.from_numpy(np.ones(1)).numpy()
    except (RuntimeError, TypeError) as error:
        yield _unusable("torch", error)
    loaded = ["torch"]
    for name in modules:
        package = name.partition(".")[0]
        if importlib.util.find_spec(package):
            yield f"importing {package}"
            try:
                importlib.import_module(name)
                loaded.append(package)
            except Exception as error:
                yield _unusable(package, error)
    yield Finding("libraries", "ok", f"{', '.join(loaded)} load beside NumPy {np.__version__}")
    yield from overlapping(
        [found.metadata["Name"] or "" for found in importlib.metadata.distributions()]
    )
    yield openmp(Path("/proc/self/maps").read_text(errors="replace"))


def _unusable(package: str, error: Exception) -> Finding:
    cause = f"{type(error).__name__}: {str(error).strip()[:300]}"
    if not _OTHER_NUMPY.search(str(error)):
        return Finding("libraries", "warning", f"{package}: {cause}", f"Reinstall {package}.")
    other = "numpy<2" if int(np.__version__.split(".")[0]) >= 2 else "numpy>=2"
    message = f"{package} was built for another NumPy than {np.__version__}. {cause}"
    return Finding("libraries", "error", message, f"Upgrade {package}, or install '{other}'.")


def overlapping(distributions: list[str]) -> Iterator[Finding]:
    """Distributions that install the same module, and so overwrite or hide each other."""
    for module, pattern in {"numpy": "numpy", "cv2": "opencv.(contrib.)?python.*"}.items():
        found = sorted(name for name in distributions if re.fullmatch(pattern, name))
        if len(found) > 1:
            message = f"{module} is installed {len(found)} times: {', '.join(found)}"
            advice = "Uninstall them all, from the user's site-packages too, then install one."
            yield Finding("libraries", "warning", message, advice)


def openmp(memory_map: str) -> Finding:
    """Copies of GNU's runtime get along. Intel's or LLVM's beside any other may not."""
    runtimes = {found[0]: found[1] for found in _OPENMP.finditer(memory_map)}
    message, details = ", ".join(runtimes) or "no runtime is loaded", {"runtimes": list(runtimes)}
    if len(runtimes) < 2 or set(runtimes.values()) == {"gomp"}:
        return Finding("OpenMP", "ok", message, details=details)
    advice = (
        "Different runtimes in one process can deadlock or abort. Install these packages from one "
        "source (all pip, or all conda-forge), or set MKL_THREADING_LAYER=GNU."
    )
    if os.environ.get("KMP_DUPLICATE_LIB_OK"):
        advice += " KMP_DUPLICATE_LIB_OK only hides the clash."
    return Finding("OpenMP", "warning", message, advice, details)

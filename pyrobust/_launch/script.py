"""Runs an unedited script in this process, as ``python`` would. Imports nothing heavy."""

from __future__ import annotations

import os
import runpy
import sys
import types
from collections.abc import Sequence

_replaced: list[types.ModuleType] = []  # its code is still running


def run_script(argv: Sequence[str]) -> None:
    """``argv`` is what would follow ``python``: a file or ``-m module``, and its arguments."""
    if argv[0] == "-m":
        sys.argv = list(argv[1:])
        runpy.run_module(argv[1], run_name="__main__", alter_sys=True)
        return
    path = os.path.abspath(argv[0])
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec", dont_inherit=True)
    # Unlike runpy's, this module stays __main__ afterwards, for threads and exit handlers.
    main = types.ModuleType("__main__")
    main.__file__ = path
    _replaced.append(sys.modules["__main__"])
    sys.modules["__main__"] = main
    sys.argv = list(argv)
    sys.path[0] = os.path.dirname(os.path.realpath(path))
    exec(code, vars(main))

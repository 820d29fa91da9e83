"""Says in one line what a build lacks. It runs on any Python 3, with nothing installed."""

import os
import shlex
import shutil
import sys
import sysconfig


def missing() -> str:
    version = "{}.{}".format(*sys.version_info)
    if not sys.platform.startswith("linux"):
        return f"pyrobust runs on Linux only, and this is {sys.platform}."
    if sys.version_info < (3, 9):  # noqa: UP036
        return f"pyrobust needs Python 3.9 or later, and {sys.executable} is {version}."
    compilers = shlex.split(os.environ.get("CXX", ""))[:1] or ["c++", "g++", "clang++"]
    if not any(shutil.which(name) for name in compilers):
        return f"No C++ compiler ({compilers[0]}) was found: apt install g++, or set CXX."
    header = os.path.join(sysconfig.get_path("include"), "Python.h")
    if not os.path.exists(header):
        return f"Python's headers are missing ({header}): apt install python{version}-dev."
    return ""


if __name__ == "__main__":
    sys.exit(missing() or 0)

"""Run by each interpreter that a program under ``python -m pyrobust.run`` starts."""

import importlib.util
import os
import sys

if __name__ == "sitecustomize":
    _folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _folder]
    # The child may be of another environment, with no pyrobust or another version of it.
    if importlib.util.find_spec("pyrobust") and importlib.util.find_spec("pyrobust._launch"):
        importlib.import_module("pyrobust._launch.startup").arm()
    # The environment's own sitecustomize, which this one hides, must run too.
    _ours = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ImportError:
        sys.modules[__name__] = _ours

"""How the loader behaves in a whole program: at its exit, in another folder, at a terminal."""

import os
import pty
import sys

from tests.loader import tools
from tests.loader.tools import python, script


def test_iterators_that_are_alive_at_exit_are_silent_and_the_replay_line_outlives_chdir(tmp_path):
    source = """
    import os, pyrobust

    class Numbers(list):
        def __getitem__(self, index):
            return 1 / (index - 30)

    os.chdir("/")
    kept = [iter(pyrobust.DataLoader(Numbers(range(40)), 4, num_workers=n)) for n in (0, 1)]
    [next(batches) for batches in kept]
    loader = pyrobust.DataLoader(Numbers(range(40)))
    try:
        list(loader)
    except ZeroDivisionError:
        print(loader.failures[0].replay)
    """
    replay = "python -m pyrobust.bisect_sample --index 30 --loader 2 -- train.py\n"
    assert python(tmp_path, script(tmp_path, source)) == (replay, "")


def test_a_debugger_in_a_worker_can_read_the_terminal(tmp_path):
    source = """
    import pyrobust

    class Asks(list):
        def __getitem__(self, index):
            with open("/dev/stdin") as terminal:
                return terminal.readline().upper()

    print(*pyrobust.DataLoader(Asks([0]), None, num_workers=1))
    """
    name = script(tmp_path, source)
    pid, terminal = pty.fork()
    if pid == 0:
        environment = os.environ | {"PYTHONPATH": str(tools.ROOT)}
        os.execve(sys.executable, [sys.executable, tmp_path / name], environment)
    os.write(terminal, b"continue\n")
    assert os.waitpid(pid, 0)[1] == 0
    assert b"CONTINUE" in os.read(terminal, 4096)
    os.close(terminal)

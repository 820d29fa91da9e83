"""Runs calls on the simulated GPU, in a process of its own, since host code may crash."""

import faulthandler
import sys
from multiprocessing.connection import Connection

from tests.cuda_simulator import runners
from tests.cuda_simulator.fake_cuda import raise_hazards
from tests.cuda_simulator.simulation import KernelFault, simulated_gpu


def answer(runner, simulation, request):
    """The error, the result and the counts."""
    try:
        result = runner.run(*request)
        raise_hazards()
        return None, result, runner.counts
    except Exception as error:
        try:
            simulation.take_counts()
        except KernelFault as fault:
            return fault, None, None
        return error, None, None


def main():
    faulthandler.enable()
    connection = Connection(int(sys.argv[1]))
    with simulated_gpu() as simulation:
        runner = runners.Gpu()
        while True:
            try:
                request = connection.recv()
            except EOFError:
                return
            connection.send_bytes(runners.encode(answer(runner, simulation, request)))


if __name__ == "__main__":
    main()

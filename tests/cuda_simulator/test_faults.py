"""The simulator is worth something only if it can fail."""

import pytest
import torch

from pyrobust import points
from tests.cuda_simulator.runners import KernelFault, in_a_graph

VALUES = torch.arange(64.0)


def reverse(values, fault):
    from pyrobust import _native
    from pyrobust._ops.call import Call

    call = Call("faulty_reverse", values)
    _native.faulty_reverse(call, call.floats("values", values), fault)
    return call["values"], call["blocks_done"]


def test_a_correct_kernel_passes_and_is_counted(simulator):
    values, blocks_done = simulator(reverse, VALUES, "none")
    assert torch.equal(values, VALUES.flip(0)) and blocks_done == 2
    counts = simulator.counts
    (launch,) = counts.launches
    assert (counts.memsets, counts.copies, counts.syncs, counts.workspaces) == (1, 0, 0, 0)
    assert (launch.blocks, launch.threads, launch.shared_bytes) == (2, 64, 64 * 4)
    assert (launch.bytes_read, launch.bytes_written) == (2 * 64 * 4, 64 * 4 + 2 * 4)


@pytest.mark.parametrize(
    ("fault", "report"),
    [
        ("no_atomic", "a race: thread 0 reads what another block wrote"),
        ("no_barrier", r"a race: thread \d+ (reads|writes) what .*thread"),
        ("no_warp_barrier", "a race: thread 0 writes what thread 1 read"),
        ("misaligned_vector", r"(?s)misaligned: 16 bytes.*ld\.global\S*\.v4"),
        ("out_of_bounds", r"(?s)4 bytes at offset 256 of an allocation.*st\.global.*reverse"),
        ("shared_overrun", r"4 bytes at offset 256 of \w+staged"),
        ("local_overrun", "4 bytes at offset 256 of __local_depot"),
        ("arena_overrun", "4 bytes at offset 252 of an allocation, which has 252"),
        ("long_memset", "5 bytes at offset 0 of an allocation, which has 4"),
        ("too_much_shared", "over 48 KB of shared memory"),
        ("unwritten_output", "uninitialised memory"),
        ("unwritten_shared", "uninitialised memory"),
        ("split_barrier", "only 63 of 64 threads reach a barrier"),
        ("split_warp", "waits for a lane that never calls it"),
        ("absent_lane", "a shuffle reads lane 9, which is absent"),
        ("zero_divisor", "an undefined value"),
        ("default_stream", "not torch's current one"),
        ("host_pointer", "pointer to host memory"),
        ("host_read", "host code crashed"),
    ],
)
def test_a_fault_is_caught(simulator, fault, report):
    with pytest.raises(KernelFault, match=report):
        simulator(reverse, VALUES, fault)


def doubled_and_moved(cloud, check_finite):
    return points.transform(cloud * 2, torch.eye(4), check_finite=check_finite) + 1


def test_a_graph_replays_ops_with_torchs_and_refuses_a_sync(simulator):
    cloud = VALUES[:63].view(-1, 3)
    assert torch.equal(simulator(in_a_graph, doubled_and_moved, cloud, False), cloud * 2 + 1)
    with pytest.raises(KernelFault, match="graph"):
        simulator(in_a_graph, doubled_and_moved, cloud, True)


def decode_all():
    from pyrobust._native import simulator

    return simulator.decode_all()


def test_every_instruction_of_every_kernel_is_known(simulator):
    assert simulator(decode_all) > 50

"""--check-training, --check-loss and --watchdog."""

import pytest
import torch

from pyrobust._launch import check_loss
from tests.guards.training import cpu_scaler
from tests.loader import tools

MODELS = """
    import copy
    from tests.guards.training import flatten, loss_of, network, train
    model = network()
"""


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("train(model, torch.optim.Adam(flatten(model)))", "set_to_none=False"),
        ("train(model, torch.optim.Adam(copy.deepcopy(model).parameters()))", "another copy"),
        (
            """optimizer = torch.optim.SGD(flatten(model), 0.1)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 9)
    for _ in range(5):
        optimizer.step(lambda: optimizer.zero_grad(True) or loss_of(model).backward())""",
            "set_to_none=False",
        ),
    ],
    ids=["flat buffers", "a copy", "a closure"],
)
def test_check_training_finds_the_model(run, script, cause):
    status, output = run(f"{MODELS}    {script}", "--check-training")
    assert status == 1 and "StalledTrainingError" in output and cause in output


def test_check_training_under_a_scaler(run):
    cpu_scaler()
    script = """
    optimizer, scaler = torch.optim.SGD(flatten(model), 0.1), torch.amp.GradScaler("cpu")
    optimizer.zero_grad()
    scaler.scale(loss_of(model)).backward()
    scaler.step(optimizer)
    """
    status, output = run(MODELS + script, "--check-training")
    assert status == 1 and "set_to_none=False" in output.partition("StalledTrainingError: ")[2]


def test_check_training_is_quiet_on_healthy_scripts(run):
    script = """
    average, critic = copy.deepcopy(model), network()
    never_stepped = torch.optim.SGD(torch.nn.Linear(2, 2).parameters(), 0.1)
    optimizers = [torch.optim.Adam(each.parameters()) for each in (model, critic)]
    for _ in range(5):
        train(critic, optimizers[1], steps=5)
        train(model, optimizers[0], steps=1)
    assert not any(p._backward_hooks for p in model.parameters())
    pose = torch.zeros(6, 4, requires_grad=True)
    refiner = torch.optim.SGD([pose], 0.1)
    for _ in range(6):
        model.requires_grad_(False)(pose).square().sum().backward()
        refiner.step()
    """
    assert run(MODELS + script, "--check-training") == (0, "")


CLOUDS = """
    class Clouds:
        files = [f"clouds/{n:03d}.ply" for n in range(64)]
        def __len__(self): return 64
        def __getitem__(self, index):
            cloud = torch.rand(50, 3) * (index != BAD)
            return cloud / cloud.norm(dim=1).max()
    model = torch.nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    try:
        for batch in DataLoader(Clouds(), 8, num_workers=1):
            optimizer.zero_grad()
            STEP
    finally:
        print("finite weights:", bool(model.weight.isfinite().all()))
"""


def test_check_loss_names_the_sample_before_the_weights_are_spoilt(run):
    step = "model(batch).square().mean().backward(); optimizer.step()"
    status, output = run(CLOUDS.replace("BAD", "41").replace("STEP", step), "--check-loss")
    assert status == 1 and "The loss is NaN, at backward pass 6" in output
    assert "sample 41 (clouds/041.ply): batch is NaN in 150 of 150 values" in output
    assert "finite weights: True" in output


@pytest.mark.parametrize(("bad", "expected"), [("None", 0), ("41", 1)])
def test_check_loss_knows_a_scalers_overflow_from_a_bad_loss(run, bad, expected):
    cpu_scaler()
    step = "scaler.scale(model(batch).square().mean() + 1e6).backward(); scaler.step(optimizer)"
    script = '\n    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**126)'
    script += CLOUDS.replace("BAD", bad).replace("STEP", f"{step}; scaler.update()")
    assert run(script, "--check-loss").status == expected


def test_a_loss_on_a_gpu_is_read_late_and_never_waited_for_while_it_keeps_up(monkeypatch):
    class Event:
        has_passed = was_awaited = False

        def query(self):
            return self.has_passed

        def synchronize(self):
            self.was_awaited = True

    events = []

    def start_reading(loss):
        events.append(Event())
        return loss, events[-1]

    monkeypatch.setattr(check_loss, "_start_reading", start_reading)
    losses = check_loss.LossCheck(lambda: len(events))
    for loss in (1.0, float("inf"), 1.0, 1.0):
        losses.check(torch.tensor(loss))
    events[0].has_passed = events[1].has_passed = True
    with pytest.raises(
        check_loss.NonFiniteLossError, match="infinite, at backward pass 2"
    ) as caught:
        losses.check(torch.tensor(1.0))
    assert caught.value.batches == 2 and not any(event.was_awaited for event in events)


def test_the_watchdog_is_armed_before_torch_is_imported(tmp_path):
    name = tools.script(
        tmp_path, "import sys, time\nassert 'torch' not in sys.modules\ntime.sleep(99)"
    )
    flags = "--watchdog=0.5", "--watchdog-kills"
    _, err = tools.python(tmp_path, "-m", "pyrobust.run", *flags, name, expect=124)
    assert "no progress for 0.5 s" in err and "time.sleep(99)" in err


def test_the_watchdog_watches_spawned_ranks_and_not_the_parent_that_waits(run):
    script = """
    def rank(number):
        print("rank's pid", os.getpid(), flush=True)
        time.sleep(3)
    torch.multiprocessing.start_processes(rank, start_method="fork")
    """
    status, output = run(script, "--watchdog=1.5")
    pid = output.partition("rank's pid ")[2].split()[0]
    assert status == 0 and output.count("no progress") == 1 and f"(pid {pid} on" in output

"""A thread that reads the loader into a queue, and dies of its error."""

import pytest

SCRIPT = """
    import queue, threading, traceback
    from pyrobust._launch import prefetch_threads
    prefetch_threads._PATIENCE_IF_CAUGHT = 1

    class Crops:
        def __len__(self): return 16
        def __getitem__(self, index):
            if index == 9: raise OSError("image file is truncated")
            return index

    loader, ready = DataLoader(Crops(), 2, num_workers=1), queue.{kind}()

    def prefetch():
        try:
            for batch in loader: ready.put(batch)
        {ending}

    threading.Thread(target=prefetch, daemon=True).start()
    for step in range(8):
        try:
            batch = ready.get()
        except {swallowed}:
            continue
        if not torch.is_tensor(batch): break
        print("trained on", batch.tolist())
    print("the end")
"""


@pytest.mark.parametrize(
    ("kind", "ending", "swallowed"),
    [
        ("Queue", "finally: pass", "()"),
        ("SimpleQueue", "finally: pass", "()"),
        ("Queue", "except OSError: pass", "()"),
        ("Queue", "finally: pass", "BaseException"),
    ],
)
def test_the_run_ends_with_the_error_after_the_good_batches(run, kind, ending, swallowed):
    status, output = run(SCRIPT.format(kind=kind, ending=ending, swallowed=swallowed))
    before, _, after = output.partition("its batches will not come")
    assert status == 1 and before.count("trained on") == 4 and "the end" not in output
    assert "image file is truncated" in after and "sample 9" in after and "1 failure" in after


def test_an_epoch_cut_short_in_silence_is_no_success(run):
    ending = "finally: ready.put(None)"
    script = SCRIPT.format(kind="Queue", ending=ending, swallowed="()")
    status, output = run(script + "    time.sleep(0.2)")
    assert status == 1 and "sample 9" in output


def test_an_error_that_is_passed_on_is_the_scripts_to_handle(run):
    ending = "except OSError as error: ready.put(error)"
    script = SCRIPT.format(kind="Queue", ending=ending, swallowed="()")
    status, output = run(script + "    time.sleep(2)")
    assert status == 0 and "the end" in output

"""Collects a loader's DataWarnings."""

import contextlib
import warnings

import pyrobust


@contextlib.contextmanager
def collected():
    """Gives a dict from kind to text, which is filled on leaving. No kind may come twice."""
    found = {}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", pyrobust.DataWarning)
        yield found
    ours = [each.message for each in caught if each.category is pyrobust.DataWarning]
    found.update({warning.kind: str(warning) for warning in ours})
    assert len(found) == len(ours)


def warned(loader, epochs=1):
    with collected() as found:
        for _ in range(epochs):
            list(loader)
    return found


def forking(dataset, batch_size=4, workers=2, **options):
    context = "fork" if workers else None
    return pyrobust.DataLoader(
        dataset, batch_size, num_workers=workers, multiprocessing_context=context, **options
    )

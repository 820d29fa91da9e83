import pytest

from tests.diagnosis.conftest import diagnose  # noqa: F401
from tests.loader.conftest import no_leftovers  # noqa: F401


def pytest_collection_modifyitems(items):
    for item in items:
        if "tests/caching/" in item.nodeid:
            item.add_marker(pytest.mark.filterwarnings("error::pyrobust.DataWarning"))
            item.add_marker(pytest.mark.filterwarnings("ignore:This DataLoader will create"))
            item.add_marker(pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"))

"""One region of real nodes for the whole folder. docs/proof.md says what is real in it."""

from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest

_cleanup = ExitStack()
_running = []


@cache
def _start():
    """Returns the fleet, or why it did not start, so that no later file waits for the same failure."""
    from .harness.fleet import start

    try:
        _running.append(start(_cleanup))
    except Exception as error:
        return error
    return _running[0]


@pytest.fixture(scope="module")
def fleet():
    """What a file's fixtures reserve or configure, and the nodes that its tests add, last until the file ends."""
    if isinstance(fleet := _start(), Exception):
        raise fleet
    with fleet.restored():
        yield fleet
    fleet.remove_added_nodes()


@pytest.fixture(autouse=True)
def _tidy(request):
    if "fleet" not in request.fixturenames:
        yield
        return
    fleet = request.getfixturevalue("fleet")
    with fleet.restored():
        yield
    forbidden, fleet.forbidden[:] = list(fleet.forbidden), []
    crashes, fleet.crashes[:] = list(fleet.crashes), []
    assert forbidden == [], "calls that the function may not make"
    assert not crashes, crashes[0]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed and _running:
        report.sections.append(("the cluster", _running[0].describe()))
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(nextitem):
    """Stops the region after the folder's last test. A session's fixture would keep its worker in that network."""
    try:
        return (yield)
    finally:
        if not (nextitem and nextitem.path.is_relative_to(Path(__file__).parent)):
            _running.clear()
            _start.cache_clear()
            _cleanup.close()

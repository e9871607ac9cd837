"""The pytest plugin: runs a test's Triton launches on the emulator, and fails the test that raced.

Every pytest run loads this file, so it imports nothing of wavesan until a test asks for it.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from wavesan.triton import Emulation

_EMULATION: pytest.StashKey[Emulation] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    purpose = "run the Triton launches of every test on wavesan's emulator, and fail the tests that race"
    parser.getgroup("wavesan").addoption("--wavesan", action="store_true", help=purpose)


def pytest_configure(config: pytest.Config) -> None:
    purpose = "run the test's Triton launches on the emulator; it fails if they race or none is checked"
    config.addinivalue_line("markers", f"wavesan(**settings): {purpose}")


@pytest.fixture(autouse=True)
def _wavesan_emulation(request: pytest.FixtureRequest) -> Iterator[None]:
    marks = list(request.node.iter_markers("wavesan"))
    if not marks and not request.config.getoption("wavesan"):
        yield
        return
    from wavesan.triton import emulate  # noqa: PLC0415 (every pytest run loads this file)

    settings = {name: value for mark in reversed(marks) for name, value in mark.kwargs.items()}
    with emulate(**settings) as emulation:
        request.node.stash[_EMULATION] = emulation
        yield
    del request.node.stash[_EMULATION]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    emulation = item.stash.get(_EMULATION, None)
    try:
        result = yield
    except Exception:
        # A race is the likely reason for a wrong result, so show it beside the test's own failure.
        if emulation is not None and emulation.launches:
            item.add_report_section("call", "wavesan", str(emulation.report()))
        raise
    if emulation is not None and (emulation.launches or item.get_closest_marker("wavesan")):
        report = emulation.report()
        if report.exit_code:
            pytest.fail(f"wavesan: {report.reason}\n\n{report}", pytrace=False)
    return result

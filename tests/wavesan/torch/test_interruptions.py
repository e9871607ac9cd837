"""A signal's handler may raise in the middle of wavesan's work, and the tests after that one go on."""

from contextlib import closing

import pytest

from wavesan.execution.executor import Executor
from wavesan.frontend.messages import (
    TENSOR_ADDRESSES,
    Allocated,
    Flush,
    Freed,
    LeftUnwritten,
    Site,
    Unsupported,
)
from wavesan.recipe.files import Folder
from wavesan.recipe.job import prepare
from wavesan.recipe.model import Recipe
from wavesan.server.program_run import ProgramRun
from wavesan.server.python.process import PythonProcess

ADDRESS = TENSOR_ADDRESSES.start + (2 << 20)
MADE, FREED, EMPTY = Allocated(ADDRESS, 64, 0), Freed(ADDRESS), LeftUnwritten(ADDRESS, Site("", 0, ""))


@pytest.fixture
def process():
    with closing(
        PythonProcess(ProgramRun(Executor(prepare(Recipe(command=("python",)), Folder()))), 1)
    ) as made:
        yield made


@pytest.mark.parametrize("events", [[MADE, MADE, FREED], [EMPTY, FREED, MADE]], ids=["free", "allocation"])
def test_a_lost_event_is_no_error(process, events):
    assert process.exchange(events, Flush()) is None


def test_the_events_after_an_interruption_arrive(process, monkeypatch):
    def time_out(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(process.run, "gap", time_out)
        process.exchange([Unsupported("first"), Unsupported("second")], Flush())
    gaps = []
    monkeypatch.setattr(process.run, "gap", gaps.append)
    process.exchange([], Flush())
    assert len(gaps) == 1 and "second" in str(gaps[0])

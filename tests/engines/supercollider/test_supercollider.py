import pytest

from engines.exact import ENGINE as EXACT
from engines.supercollider.session import ENGINE
from tests.engines.patching.kernels import patched, programs, run


@pytest.fixture(scope="module")
def code():
    return patched(ENGINE.name, programs())


def offsets(result):
    return {access.offset for each in result.engine_result.findings for access in each.accesses}


@pytest.mark.parametrize(("kernel", "space"), [("exchange", "lds"), ("lock", "global")])
def test_it_blames_only_sites_that_exact_blames(code, kernel, space):
    result = run(ENGINE, code, kernel, bug=1)
    assert result.errors == {("race", space)}
    assert offsets(result) <= offsets(run(EXACT, programs(), kernel, bug=1))


def test_it_names_the_bytes(code):
    memory = run(ENGINE, code, "lock", bug=1).engine_result.findings[0].bytes
    assert (memory.buffer, memory.start, memory.size) == ("p", 256, 4)


def test_delays_follow_the_seed(code):
    first, again, other = (run(ENGINE, code, "exchange", seed=seed).engine_result for seed in (1, 1, 2))
    assert first.wave_instructions == again.wave_instructions != other.wave_instructions


def test_it_states_its_limits(code):
    assert "own waits hide missing-wait bugs" in run(ENGINE, code, "exchange").engine_result.notes[0]

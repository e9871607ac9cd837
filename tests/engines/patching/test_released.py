"""Version 1 of each engine's probes. `released/` has SOURCE, stripped, with `racy` and `equal` patched."""

from dataclasses import replace
from pathlib import Path

import pytest

from cdna.asmkernel import AsmKernel, build_kernels
from cdna.codeobject import CodeObject
from engines.engine import EngineError, find_engine
from engines.exact import ENGINE as EXACT
from engines.patching.patched_object import prepare
from patcher.manifest import read_manifest
from patcher.probes import find_instrumenter
from tests.engines.patching.kernels import run

# Each wave stores 7 in p[0] and p[1], through an instruction of its own, or counts p[0] up.
_START = """
    s_load_dwordx2 s[4:5], s[0:1], 0
    v_mov_b32 v1, 0
    v_mov_b32 v2, 7
    v_mov_b32 v3, 7
    s_waitcnt lgkmcnt(0)
"""
_EQUAL = """
    v_readfirstlane_b32 s6, v0
    s_cmp_eq_u32 s6, 0
    s_cbranch_scc1 .Lfirst
    global_store_dword v1, v2, s[4:5]
    s_endpgm
    .Lfirst:
    global_store_dwordx2 v1, v[2:3], s[4:5]
"""
_RACY = """
    .rept 4
    global_load_dword v2, v1, s[4:5]
    s_waitcnt vmcnt(0)
    v_add_u32 v2, 1, v2
    global_store_dword v1, v2, s[4:5]
    .endr
"""
SOURCE = {"equal": _EQUAL, "racy": _RACY, "left_out": _RACY}


def build():
    return build_kernels([AsmKernel(f"{_START}\n{body}", name, ("ptr",)) for name, body in SOURCE.items()])


@pytest.fixture(params=["record-replay", "inline-shadow", "sampled", "supercollider"])
def name(request):
    return request.param


@pytest.fixture
def code(name):
    found = CodeObject((Path(__file__).parent / "released" / f"{name}.elf").read_bytes())
    assert read_manifest(found.data).trace_version == 1
    return found


def test_they_are_judged_rightly(name, code):
    engine = find_engine(name)
    equal = run(engine, code, "equal")
    assert equal.is_clean and equal.memory[:12] == bytes([7, 0, 0, 0] * 2 + [0] * 4)
    assert any("earlier wavesan" in note for note in equal.engine_result.notes)
    assert run(engine, code, "racy", groups=4).errors == {("race", "global")}
    assert "left out when the object was patched" in run(engine, code, "left_out").engine_result.gaps[0].text


def test_exact_runs_them_with_the_old_probes_dormant(code):
    assert run(EXACT, code, "equal").memory == run(EXACT, build(), "equal").memory
    assert run(EXACT, code, "racy").errors == {("race", "global")}


def test_the_probes_of_a_later_release_are_refused(name, code):
    with pytest.raises(EngineError, match="another version"):
        prepare(code, replace(find_instrumenter(name), trace_version=0), ())

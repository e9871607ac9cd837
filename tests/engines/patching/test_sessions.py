"""What must hold for every engine that patches."""

import pytest

from cdna.asmkernel import AsmKernel, build_kernels
from cdna.device import Schedule
from cdna.emulator import Emulator
from engines.engine import EngineError, EngineOptions, find_engine
from engines.exact import ENGINE as EXACT
from engines.gaps import GapKind
from engines.patching import attachment
from patcher.manifest import RegisterSource
from tests.engines.patching.kernels import ACCESSES, every_access, launch_on, patched, programs, run

ENGINES = ["record-replay", "sampled", "supercollider", "inline-shadow"]
CORRECT = ["exchange", "lock", "hand_over"]


@pytest.fixture(params=ENGINES)
def engine(request):
    return find_engine(request.param)


def test_every_access_is_left_alone_and_the_probes_are_clean(engine):
    original, code = every_access(), patched(engine.name, every_access())
    for family in ACCESSES:
        expected = run(EXACT, original, family, block=96)
        for result in (run(engine, code, family, block=96), run(EXACT, code, family, block=96)):
            assert (family, result.engine_result.findings) == (family, ())
            assert (family, result.engine_result.gaps) == (family, ())
            assert result.memory == expected.memory
            assert result.engine_result.wave_instructions > expected.engine_result.wave_instructions


def test_exact_finds_no_fault_in_probes_that_synchronize(engine):
    for kernel in CORRECT:
        assert run(EXACT, patched(engine.name, programs()), kernel).is_clean


def test_exact_would_find_waves_that_share_a_chunk(monkeypatch):
    from engines.record_replay import layout

    grant, first = layout.grant, []
    monkeypatch.setattr(layout, "grant", lambda chunk, *rest: first.append(chunk) or grant(first[0], *rest))
    result = run(EXACT, patched("record-replay", programs()), "idle", bug=1)
    assert result.errors == {("race", "global")}
    assert result.engine_result.findings[0].bytes.buffer == "wavesan trace buffer"


@pytest.mark.parametrize("seed", range(4))
def test_no_false_alarm(engine, seed):
    for kernel in CORRECT:
        result = run(engine, patched(engine.name, programs()), kernel, seed=seed, groups=3)
        assert (kernel, result.engine_result.findings) == (kernel, ())
        assert all(gap.kind is GapKind.FLAG_ORDER for gap in result.engine_result.gaps)


def test_probes_with_nobody_attached_do_no_harm(engine):
    code, device = patched(engine.name, programs()), Emulator()
    for kernel in CORRECT:
        launch, buffer = launch_on(device, code, kernel)
        execution = device.dispatch(device.load(code), launch, Schedule())
        assert execution.finished and not execution.faults
        assert device.read(buffer.address, buffer.size) == run(EXACT, programs(), kernel).memory


@pytest.mark.parametrize("kernel", ["past_end", "long_spin", "fails"])
def test_the_emulators_faults_are_at_original_offsets(engine, kernel):
    def faults(result):
        found = (each for each in result.engine_result.findings if each.kind != "race")
        return [(each.kind, {(access.offset, access.line) for access in each.accesses}) for each in found]

    expected = faults(run(EXACT, programs(), kernel, bug=1))
    assert expected
    assert faults(run(engine, patched(engine.name, programs()), kernel, bug=1)) == expected


def test_a_launch_that_touches_nothing_is_no_pass(engine):
    assert (
        "no valid access" in run(engine, patched(engine.name, programs()), "idle").engine_result.gaps[0].text
    )
    assert run(engine, patched(engine.name, programs()), "idle", bug=1).is_clean


def test_probes_work_from_spilled_registers():
    code = patched("record-replay", programs(), RegisterSource.SCRATCH)
    assert run(find_engine("record-replay"), code, "lock").is_clean
    assert run(find_engine("record-replay"), code, "lock", bug=1).errors == {("race", "global")}


def test_a_kernel_that_cannot_be_patched_still_runs_and_is_a_gap():
    store = """
        s_load_dwordx2 s[4:5], s[0:1], 0
        v_lshlrev_b32 v0, 2, v0
        s_waitcnt lgkmcnt(0)
        global_store_dword v0, v0, s[4:5]
    """
    code = build_kernels(
        [
            AsmKernel(store, "sound", ("ptr",)),
            AsmKernel(
                f"{store}\ns_cmp_eq_u32 s2, 9\ns_cbranch_scc0 over\n.long 0xffffffff\nover:", "odd", ("ptr",)
            ),
        ]
    )
    engine = find_engine("record-replay")
    sound, odd = (run(engine, code, name, groups=1) for name in ("sound", "odd"))
    assert sound.is_clean
    assert odd.memory == sound.memory and odd.engine_result.gaps[0].text.startswith("odd has no probes")
    assert engine.analyze_static(code, EngineOptions()).gaps
    surveyed = engine.analyze_static(code, EngineOptions(("sound",)))
    assert (surveyed.static, surveyed.coverage.sites, surveyed.gaps) == (True, 2, ())


def test_another_engines_probes_are_refused():
    with pytest.raises(EngineError, match="carries the probes of record-replay"):
        run(find_engine("sampled"), patched("record-replay", programs()), "idle")


def test_attaching_leaves_an_armed_table_alone():
    code, device = patched("record-replay", programs()), Emulator()
    module, (launch, _) = device.load(code), launch_on(device, code, "idle")
    with (
        attachment.attach(code, device, module, launch) as outer,
        attachment.attach(code, device, module, launch) as inner,
    ):
        assert outer is not None and inner is None


@pytest.mark.parametrize("name", ["inline-shadow", "sampled"])
@pytest.mark.parametrize("rung", [RegisterSource.SPARE, RegisterSource.SCRATCH])
def test_probes_that_judge_work_from_spilled_registers(name, rung):
    engine, code = find_engine(name), patched(name, programs(), rung)
    assert run(engine, code, "exchange").memory == run(EXACT, programs(), "exchange").memory
    assert run(engine, code, "same_value").is_clean
    assert run(engine, code, "same_value", bug=1).errors == {("race", "global")}

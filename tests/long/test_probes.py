"""The patching engines on real kernels: Triton's run, and the vendors' are patched and validated."""

from contextlib import closing

import pytest

from benchmarks import vendor
from cdna.codeobject import CodeObject
from cdna.device import Schedule
from cdna.emulator import Emulator
from engines.engine import EngineOptions, find_engine
from engines.gaps import GapKind
from examples import triton
from fuzz.reference.programs import generate
from patcher.outcome import Outcome, PatchRequest
from patcher.transaction import patch
from tests.engines.patching.generated import (
    assert_fast_paths_agree,
    assert_inline_shadow_agrees,
    assert_probes_are_clean,
    in_runs,
    without_polls,
)

pytestmark = pytest.mark.long

ENGINES = ["record-replay", "sampled", "supercollider", "inline-shadow"]
EXAMPLES = ["softmax", "matmul", "attention", "split_k", "scaled_matmul"]


def run(engine, example, code):
    with (
        closing(Emulator()) as device,
        closing(find_engine(engine).open(code, device, EngineOptions())) as session,
    ):
        buffers = example.upload(device)
        session.dispatch(example.launch(code, buffers), Schedule(seed=1))
        return session.result(), example.download(device, buffers)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", EXAMPLES)
def test_triton_passes_and_so_do_the_probes(engine, name):
    example = getattr(triton, name)()
    original = CodeObject(example.path.read_bytes())
    code = CodeObject(patch(original.data, PatchRequest(engine, fail_closed=True)).data)
    engine_result, output = run(engine, example, code)
    assert all(engine == "inline-shadow" and gap.kind is GapKind.FLAG_ORDER for gap in engine_result.gaps)
    assert not engine_result.findings
    example.check(output)
    if engine != "supercollider":  # whose delays reorder float atomics
        assert output.tobytes() == run("exact", example, original)[1].tobytes()
    engine_result, output = run("exact", example, code)
    assert not engine_result.gaps
    for finding in engine_result.findings:
        # To read back a store that another wave repeats with the same value is supercollider's very method.
        assert engine == "supercollider" and len({access.offset for access in finding.accesses}) == 1
    example.check(output)


@pytest.mark.parametrize(("programs", "count"), [(without_polls, 400), (generate, 150), (in_runs, 150)])
def test_inline_shadow_agrees_with_exact_on_generated_programs(programs, count):
    found = sum(
        assert_inline_shadow_agrees(programs, range(first, first + 25)) for first in range(0, count, 25)
    )
    print(f"\nit finds a race in {found} of {count} programs")
    assert found > count // 8


def test_inline_shadows_fast_paths_agree_with_its_slow_one():
    assert_fast_paths_agree(range(50))


@pytest.mark.parametrize("engine", ["sampled", "inline-shadow"])
def test_the_probes_are_clean_in_generated_programs(engine):
    assert assert_probes_are_clean(find_engine(engine), range(100)) > 50
    assert assert_probes_are_clean(find_engine(engine), range(50), in_runs) > 10


def test_a_large_matmul_is_recorded_whole():
    example = triton.matmul(1024, 1024, 1024)
    code = CodeObject(example.path.read_bytes())
    engine_result, output = run("record-replay", example, code)
    assert (engine_result.findings, engine_result.gaps) == ((), ())
    assert engine_result.coverage == run("exact", example, code)[0].coverage
    example.check(output)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("name", "target", "count"), [("aiter", "gfx950", 24), ("aiter", "gfx942", 8), ("cupy", "gfx950", 1)]
)
def test_vendor_kernels_are_patched(engine, name, target, count):
    for each in vendor.sample(name, target, count):
        result = patch(each.data(), PatchRequest(engine, fail_closed=True), cache=False)
        assert result.outcome is Outcome.MODIFIED, (each.name, result.reason)

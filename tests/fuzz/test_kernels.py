"""A patched kernel computes what the original does, bit for bit. tests/long has the same on more seeds."""

import pytest

from cdna.asmkernel import build_kernels
from cdna.emulator import Emulator
from cdna.flow import Liveness, Pending, Program
from cdna.isa import registers
from fuzz.kernels import generate
from patcher.manifest import RegisterSource
from tests.fuzz.equivalence import compare

SEEDS = (0, 2, 3, 6, 8)


@pytest.fixture(scope="module")
def device():
    return Emulator()


def test_a_seed_decides_the_kernel():
    assert generate(1) == generate(1) != generate(2)


def test_generated_kernels_are_varied_and_wait_for_their_loads():
    kernels = [generate(seed) for seed in range(24)]
    assert set().union(*(each.features for each in kernels)) >= {
        *("loop", "irreducible loop", "divergence", "exec zero", "loads in flight", "large frame", "preload"),
        *("recursion", "direct call", "computed call", "chosen call", "long branch", "vskip", "indexing"),
        *("table of branches", "table of offsets", "table of pointers", "mfma"),
    }
    program = Program(build_kernels([each.kernel for each in kernels]))
    for graph in map(program.graph, program.code.kernels):
        for block in graph.blocks:
            states = program.outstanding(graph).before(block)
            assert not any(map(Pending.conflicts, states, block.body.instructions))


def test_every_rung_keeps_the_output(device):
    used = set()
    for generated in map(generate, SEEDS):
        sources, refusals = compare(device, generated, generated.kernel.build())
        assert not refusals
        used |= sources
    assert used == set(RegisterSource)


def test_the_comparison_sees_what_the_validator_cannot(device, monkeypatch):
    """The planner and the validator share liveness, so only running the kernel shows a fault in that."""
    walk = Liveness._walk
    forgotten = registers.sgpr_mask(20, 8)
    monkeypatch.setattr(Liveness, "_walk", lambda *given: [each & ~forgotten for each in walk(*given)])
    generated = generate(0)
    with pytest.raises(AssertionError, match="output differs"):
        compare(device, generated, generated.kernel.build(), [None])

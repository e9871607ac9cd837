"""Looking back from each seam finds a hazard exactly where a scan of every whole path does."""

from random import Random

from cdna.asmkernel import AsmKernel, build_kernels
from cdna.flow import Program
from cdna.isa import GFX950, assemble, hazards
from patcher.validate.stretch import Stretch
from patcher.validate.waitstates import StretchSpacing, check_wait_states

POOL = [
    assemble(GFX950, line)
    for line in (
        "v_mov_b32 v1, 0",
        "v_readfirstlane_b32 s4, v1",
        "v_cmp_eq_u32 vcc, 0, v0",
        "v_cndmask_b32 v2, v0, v1, vcc",
        "global_load_dword v3, v0, s[4:5]",
        "v_mfma_f32_4x4x1_16b_f32 v[4:7], v0, v0, 0",
        "v_add_f32 v8, v5, v0",
        "s_mov_b32 m0, s8",
        "s_movrels_b32 s9, s10",
        "s_mov_b32 s11, 0",
        "s_nop 1",
    )
]
BRANCH = assemble(GFX950, "s_cbranch_scc1 0")


def original(chance):
    """Three runs, of which a branch may skip the second, with no hazard on either path."""
    while True:
        first, second, third = (chance.choices(POOL, k=chance.randint(1, 3)) for _ in range(3))
        paths = [*first, BRANCH, *second, *third], [*first, BRANCH, *third]
        if not any(hazards.scan(path)[0] for path in paths):
            lines = [*first, "s_cbranch_scc1 1f", *second, "1:", *third]
            return "\n".join(map(str, lines))


def spacing(instructions):
    return StretchSpacing(Stretch(GFX950, b"".join(each.raw for each in instructions), addresses=False))


def test_it_agrees_with_a_scan_of_each_path():
    chance = Random(0)
    code = build_kernels([AsmKernel(original(chance), name=f"k{n}") for n in range(60)])
    program, verdicts = Program(code), []
    for kernel in code.kernels * 10:
        graph, seams, patched = program.graph(kernel), {}, []
        prologue = chance.choices(POOL, k=chance.randint(0, 1))
        for block in graph.blocks:
            patched.append([])
            for position, instruction in enumerate(block.body.instructions):
                inserted, replaces = [], False
                if chance.random() < 0.15:
                    inserted = chance.choices(POOL, k=chance.randint(0, 2))
                    replaces = (
                        instruction in POOL and chance.random() < 0.3 and instruction.mnemonic != "s_nop"
                    )
                    seams.setdefault(block.index, []).append((position, spacing(inserted), replaces))
                patched[-1] += inserted + [instruction] * (not replaces)
        first, second, third = patched
        expected = any(hazards.scan(prologue + first + middle + third)[0] for middle in (second, []))
        assert bool(list(check_wait_states(graph, spacing(prologue), seams))) == expected, patched
        verdicts.append(expected)
    assert 100 < sum(verdicts) < 500

"""The shortcuts in preparing a kernel give the steps that the plain way would."""

from random import Random

from cdna import isa
from cdna.asmkernel import AsmKernel
from cdna.emulator.program import PreparedKernel
from cdna.emulator.registers import RegisterFile
from cdna.emulator.steps import record
from cdna.emulator.unlinked import UnlinkedStep

FILES = [
    RegisterFile(256, 512, 102),
    RegisterFile(8, 8, 10),
    RegisterFile(4, 64, 26),
    RegisterFile(64, 72, 2),
]


def test_a_shared_record_is_the_one_for_each_allocation():
    chance, compared = Random(0), 0
    while compared < 400:
        bits = chance.getrandbits(64) & chance.getrandbits(64) & chance.getrandbits(64)
        step = UnlinkedStep(
            each := isa.decode(isa.GFX950, (bits | chance.getrandbits(16) << 16).to_bytes(16, "little"))
        )
        for file in chance.sample(FILES, len(FILES)) * 2 if step.semantics else ():
            assert step.record(file) == record(each, step.semantics, file), each
        compared += step.semantics is not None


def test_reading_ahead_cuts_no_instruction_and_prepares_only_what_is_reachable():
    lines = [
        "s_nop 0",
        *["v_mov_b32 v1, 0x12345"] * 200,
        "s_branch over",
        ".long 0xc0020000",
        "over: s_nop 1",
    ]
    code = AsmKernel("\n".join(lines)).build()
    prepared = PreparedKernel(code, code.kernels[0], None, None)
    assert [each.mnemonic for _, each in sorted(prepared.instructions.items())] == [
        *("s_nop", *["v_mov_b32"] * 200, "s_branch", "s_nop", "s_endpgm")
    ]

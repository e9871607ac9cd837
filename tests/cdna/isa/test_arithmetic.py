"""The table of address arithmetic, against the emulator's own semantics."""

from cdna.isa import GFX950, AssemblyError, assemble
from cdna.isa.arithmetic import ARITHMETIC, addends_of, constant_of, sources_of
from tests.cdna.emulator.alu.machine import Machine, compile_together

OPERANDS = (
    *("s0, s2, s4", "s[0:1], s[2:3], s[4:5]", "s[0:1], s[2:3], s4", "s0, 0xfff0", "s0, s2"),
    *("v0, v2, v4", "v0, vcc, v2, v4", "v0, v2, v4, v6", "v[0:1], v2, v[4:5]"),
    *("v[0:1], v[2:3], 3, v[6:7]", "v[0:1], vcc, v2, v4, v[6:7]"),
)


def example(mnemonic):
    for operands in OPERANDS:
        try:
            return assemble(GFX950, f"{mnemonic} {operands}")
        except AssemblyError:
            continue
    raise AssertionError(mnemonic)


def value(machine, operand):
    if not operand.is_register:
        return constant_of(operand)
    words = machine.v[:, 0] if operand.is_vector else machine.s
    return sum(int(words[operand.index + each]) << 32 * each for each in range(operand.dwords))


def test_each_row_computes_what_the_emulator_does():
    instructions = [example(mnemonic) for mnemonic in ARITHMETIC]
    compile_together(each.text for each in instructions)
    for instruction in instructions:
        for seed in range(4):
            machine, result = Machine(seed=seed), instruction.operands[0]
            sources = [value(machine, each) for each in sources_of(instruction)]
            expected = ARITHMETIC[instruction.mnemonic].function(*sources) % 2 ** (32 * result.dwords)
            assert value(machine.run(instruction), result) == expected, instruction


def test_a_scaled_index_is_no_addend():
    lines = ("v_lshl_add_u32 v0, v1, 2, v3", "v_subrev_u32 v0, v1, v3", "v_mov_b32 v0, v3")
    assert [[each.index for each in addends_of(assemble(GFX950, line))] for line in lines] == [[3]] * 3

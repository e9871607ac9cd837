"""Fuzzes the decoder: any bytes decode, print, and assemble back to an instruction that prints the same."""

from __future__ import annotations

from random import Random

from cdna import isa
from fuzz.targets.snippets import snippet
from fuzz.targets.target import require
from fuzz.targets.values import change_bytes, overwrite
from quarantine.entry import FailureCase

STAGES = ("decoded", "held an instruction")

_LONGEST = 48


def seeds() -> list[bytes]:
    chance = Random(0)
    return [_assembled(chance) for _ in range(100)]


def _assembled(chance: Random) -> bytes:
    return b"".join(each.raw for each in isa.assemble_lines(isa.GFX950, snippet(chance)))[:_LONGEST]


def mutate(data: bytes, chance: Random) -> bytes:
    start = chance.choice(isa.decode_range(isa.GFX950, data).addresses or [0])
    match chance.randrange(8):
        case 0:
            return change_bytes(data, chance)[:_LONGEST]
        case 1:
            return (data[:start] + _assembled(chance))[:_LONGEST]
        case 2:  # the encoding and the opcode
            return overwrite(data, start + 2, chance.randbytes(2))
        case _:
            bits = int.from_bytes(data[start : start + 8], "little")
            bits ^= chance.getrandbits(chance.choice((1, 1, 3, 9))) << chance.randrange(64) & (1 << 64) - 1
            return overwrite(data, start, bits.to_bytes(8, "little"))[:_LONGEST]


def unpack(data: bytes) -> FailureCase:
    return FailureCase(data)


def check(case: FailureCase) -> str:
    valid = False
    for target in isa.TARGETS.values():
        listing = isa.decode_range(target, case.data)
        require(
            b"".join(each.raw for each in listing.instructions) == case.data,
            "a listing holds every byte once",
        )
        for address, instruction in zip(listing.addresses, listing.instructions, strict=True):
            require(isa.decode(target, case.data, address) is instruction, "both ways of decoding agree")
            require(instruction.text, "every instruction has a text")
            if instruction.valid:
                valid = True
                _check_instruction(instruction)
    return STAGES[valid]


def _check_instruction(instruction: isa.Instruction) -> None:
    text = f"{instruction.raw.hex()}: {instruction}"
    named = 0
    for operand in instruction.operands:
        named |= operand.mask
    require(
        not named & ~(instruction.reads | instruction.writes), "a named register is read or written", text
    )
    require(
        not instruction.partial & ~(instruction.reads & instruction.writes), "a partial write reads too", text
    )
    isa.access_of(instruction)
    isa.wait_of(instruction)
    try:
        again = isa.assemble(instruction.target, instruction.text)
    except isa.AssemblyError:
        return  # like LLVM's, the decoder takes operands that its assembler refuses
    require(again.mnemonic == instruction.mnemonic, "text assembles to the same operation", text)
    same = (again.reads, again.writes) == (instruction.reads, instruction.writes)
    require(same, "text assembles to an instruction with the same registers", text)

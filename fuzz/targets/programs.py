"""Changes a function's instructions so that it stays decodable, and its branches keep their targets."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from random import Random

from cdna import isa
from cdna.codeobject import CodeObject
from fuzz.targets.snippets import snippet
from fuzz.targets.values import overwrite

_S_NOP = bytes.fromhex("000080bf")
_BRANCHES = ("s_branch", "s_cbranch_scc0", "s_cbranch_vccz", "s_cbranch_execz", "s_cbranch_execnz")


@dataclass(eq=False)
class _Line:
    instruction: isa.Instruction
    target: _Line | None = None


def change_instructions(code: CodeObject, chance: Random) -> bytes:
    functions = [each for each in code.functions if 4 <= each.size <= 1 << 16]
    if not functions:
        return code.data
    function, target = chance.choice(functions), isa.TARGETS[code.target]
    lines = _lines(isa.decode_range(target, code.read(function.address, function.size)).instructions)
    while len(lines) > 1 and lines[-1].instruction.raw == _S_NOP:
        lines.pop()
    _edit(lines, target, chance)
    text = _encode(lines)
    while len(text) > function.size:
        del lines[chance.randrange(len(lines))]
        text = _encode(lines)
    return overwrite(
        code.data, code.file_offset(function.address), (text + _S_NOP * function.size)[: function.size]
    )


def _edit(lines: list[_Line], target: isa.Target, chance: Random) -> None:
    # Seeds set up their pointers first and store last. Most changes there leave nothing to compare.
    index, second = (int(chance.betavariate(4, 2.5) * len(lines)) % len(lines) for _ in range(2))
    line, other = lines[index], lines[second]
    match chance.randrange(16):
        case 0:
            del lines[index : index + chance.randint(1, 3)]
        case 1:
            line.instruction, other.instruction = other.instruction, line.instruction
            line.target, other.target = other.target, line.target
        case 2:
            lines.insert(index, _Line(other.instruction, other.target))
        case 3:
            ahead = chance.choice(lines[index:] if chance.random() < 0.8 else lines)
            lines.insert(index, _Line(isa.assemble(target, f"{chance.choice(_BRANCHES)} 0"), ahead))
        case 4 | 5:
            line.instruction, line.target = _flipped(line.instruction, chance), None
        case 6:
            lines.insert(index, _Line(_any_instruction(target, chance)))
        case _:
            added = _lines([*isa.assemble_lines(target, snippet(chance)), line.instruction])
            for each in added:
                each.target = line if each.target is added[-1] else each.target
            lines[index:index] = added[:-1]


def _flipped(instruction: isa.Instruction, chance: Random) -> isa.Instruction:
    """Another register, modifier or opcode; seldom no instruction at all."""
    for _ in range(3):
        bits = int.from_bytes(instruction.raw, "little") ^ 1 << chance.randrange(8 * instruction.size)
        changed = isa.decode(instruction.target, bits.to_bytes(16, "little"))
        if changed.valid:
            break
    return changed


def _any_instruction(target: isa.Target, chance: Random) -> isa.Instruction:
    while True:
        # Few operand bits are set, or hardly any encoding would be legal.
        bits = (
            chance.getrandbits(64) & chance.getrandbits(64) & chance.getrandbits(64)
            | chance.getrandbits(16) << 16
        )
        instruction = isa.decode(target, bits.to_bytes(16, "little"))
        if instruction.valid and (bits >> 31 & 1 or chance.random() < 0.1):
            return instruction


def _lines(instructions: list[isa.Instruction]) -> list[_Line]:
    lines = [_Line(each) for each in instructions]
    at = dict(zip(accumulate((each.size for each in instructions), initial=0), lines, strict=False))
    for offset, line in at.items():
        if line.instruction.displacement is not None:
            line.target = at.get(offset + line.instruction.size + line.instruction.displacement)
    return lines


def _encode(lines: list[_Line]) -> bytes:
    offsets = dict(zip(lines, accumulate((line.instruction.size for line in lines), initial=0), strict=False))
    parts = []
    for line, offset in offsets.items():
        instruction = line.instruction
        if line.target is not None and line.target in offsets:
            with suppress(isa.AssemblyError):
                instruction = isa.with_displacement(
                    instruction, offsets[line.target] - offset - instruction.size
                )
        parts.append(instruction.raw)
    return b"".join(parts)

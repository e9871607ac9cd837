"""Assembly over names, turned once into a template that each site fills in with numbers.

Register numbers and literals are plain bit fields. So code, read as one large integer, is a linear
function of them, and assembling each line twice gives each name's coefficient.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from cdna.isa import AssemblyError, Flow, Instruction, Target, Unit, assemble, hazards, registers
from cdna.isa import with_displacement as displaced
from patcher.probes import ProbeError

_NAME = re.compile(r"\{(\w+)(?:\[(\d+)(?::(\d+))?\])?\}")
_LABEL = re.compile(r"([\w.]+):")
_BRANCH = re.compile(r"(s_branch|s_cbranch_\w+)\s+([A-Za-z_.][\w.]*)")

# A label past the template's end, by as many words as this name is given.
BEYOND = "__beyond"

# Registers are moved by this much to find their coefficients, which keeps every tuple aligned.
_STEP = 4
# No inline constant, and too wide for any field but a literal.
_SAMPLE_LITERAL = 0x5A5A5A50
_FILE_SIZES = {0: registers.SGPR_COUNT, registers.VGPR0: 256, registers.AGPR0: 256}
_CACHED_LINES = 1 << 15

# Of the names in one statement: a (first register, count), a constant's text, or None if it is undeclared.
_Values = tuple[tuple[int, int] | str | None, ...]


class RegisterSlot(NamedTuple):
    """A name that stands for registers."""

    name: str
    file: int  # the number of the file's first register: 0, VGPR0 or AGPR0
    size: int


class AssemblyLine(NamedTuple):
    """An instruction, or with none a label."""

    text: str
    instruction: Instruction | None
    label: str  # its own name, or a branch's target


@dataclass(frozen=True, eq=False)
class Template:
    """Code that has all the wait states that it needs inside, and leaves none owing at its end."""

    size: int
    zero: int  # the code, with every name at 0
    coefficients: Mapping[str, int]  # what _STEP more of each name adds to it
    # (fewest wait states from the start, offset) of the early instructions that some rule is about
    front: tuple[tuple[int, int], ...]
    first: Instruction | None
    last: Instruction | None

    def added(self, numbers: Iterable[tuple[str, int]]) -> int:
        """What to add to `zero` for these registers or constants."""
        total, coefficients = 0, self.coefficients
        for name, number in numbers:
            total += coefficients.get(name, 0) * number
        return total // _STEP


def names_in(text: str) -> set[str]:
    return {name for line in statements(text) for name in _names_of(line)}


def statements(text: str) -> Iterator[str]:
    """Labels and instructions, without comments."""
    return chain.from_iterable(map(_statements_of, text.splitlines()))


# Probes differ as a whole far more often than their lines do, so all work on a line is kept.
@lru_cache(maxsize=_CACHED_LINES)
def _statements_of(line: str) -> list[str]:
    found = []
    line = line.partition(";")[0].partition("//")[0].strip()
    while label := _LABEL.match(line):
        found.append(label[0])
        line = line[label.end() :].strip()
    return [*found, line] if line else found


@lru_cache(maxsize=_CACHED_LINES)
def _names_of(statement: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(match[1] for match in _NAME.finditer(statement)))


def with_prefixed_labels(text: str, prefix: str) -> str:
    """The same code with labels that no other prefix shares."""
    lines = []
    for line in statements(text):
        if _LABEL.fullmatch(line):
            line = f"{prefix}.{line}"
        elif branch := _BRANCH.fullmatch(line):
            line = f"{branch[1]} {prefix}.{branch[2]}"
        lines.append(line)
    return "\n".join(lines)


def with_values(text: str, values: Mapping[str, tuple[int, int] | str]) -> str:
    """Writes out some names, each as a (first register, count) or as given."""

    def spell(match: re.Match[str]) -> str:
        value = values.get(match[1], match[0])
        if isinstance(value, str):
            return value
        first, count = value
        low = int(match[2] or 0)
        high = int(match[3] or match[2] or count - 1)
        if not low <= high < count:
            raise ProbeError(f"{match[0]} is outside a tuple of {count}.")
        return registers.name(first + low, high - low + 1)

    return _NAME.sub(spell, text) if values else text


@lru_cache(maxsize=1 << 12)
def template_of(
    target: Target,
    text: str,
    slots: tuple[RegisterSlot, ...] = (),
    constants: tuple[str, ...] = (),
    avoid: int = 0,
) -> Template:
    """`avoid` has the registers that the text names outright."""
    return SampleRegisters(target, slots, constants, avoid).template(text)


class SampleRegisters:
    """Stand-in registers for slots, all different, with which their code can be assembled and read."""

    def __init__(
        self, target: Target, slots: Sequence[RegisterSlot], constants: Iterable[str], avoid: int = 0
    ):
        self.target = target
        self.values: dict[str, tuple[int, int] | str] = dict.fromkeys(constants, hex(_SAMPLE_LITERAL))
        self.masks: dict[str, int] = {}
        for name, file, size in sorted(slots, key=lambda slot: -slot.size):
            starts = range(file, file + _FILE_SIZES[file] - _STEP - size + 1, min(size + size % 2, 4))
            starts = starts if size > 1 else range(starts.start, starts.stop)
            first = next((start for start in starts if not registers.span(start, size) & avoid), None)
            if first is None:
                raise ProbeError("A probe asks for more registers than a wave has.")
            self.values[name] = first, size
            self.masks[name] = registers.span(first, size)
            avoid |= self.masks[name]

    def read(self, text: str) -> list[AssemblyLine]:
        lines = [_line(self.target, each, self._values_in(each)) for each in statements(text)]
        labels = Counter([BEYOND, *(line.label for line in lines if line.instruction is None)])
        for each in lines:
            if each.label and labels[each.label] != 1:
                raise ProbeError(f"The label of `{each.text}` is not defined exactly once.")
        return lines

    def template(self, text: str) -> Template:
        lines = _padded(self.target, self.read(text))
        offsets = [0]
        for line in lines:
            offsets.append(offsets[-1] + (line.instruction.size if line.instruction else 0))
        labels = {line.label: at for line, at in zip(lines, offsets, strict=False) if not line.instruction}
        labels[BEYOND] = offsets[-1]
        zero, coefficients = 0, dict[str, int]()
        for (statement, instruction, label), offset in zip(lines, offsets, strict=False):
            if instruction is None:
                continue
            if label:
                instruction = displaced(instruction, labels[label] - offset - instruction.size)
            if label == BEYOND:
                coefficients[BEYOND] = coefficients.get(BEYOND, 0) + (_STEP << 8 * offset)
            number = _number(instruction)
            for name, sample, coefficient in _coefficients(
                self.target, statement, self._values_in(statement)
            ):
                coefficients[name] = coefficients.get(name, 0) + (coefficient << 8 * offset)
                number -= sample * coefficient // _STEP
            zero += number << 8 * offset
        distances = _distances(lines)
        early = zip(distances, offsets, lines, strict=False)
        ruled = [
            (far, at) for far, at, line in early if line.instruction and hazards.is_consumer(line.instruction)
        ]
        front = sorted(each for each in ruled if each[0] < hazards.LONGEST_WINDOW)
        code = [line.instruction for line in lines if line.instruction]
        first, last = (code[0], code[-1]) if code else (None, None)
        return Template(offsets[-1], zero, coefficients, tuple(front), first, last)

    def _values_in(self, statement: str) -> _Values:
        return tuple(map(self.values.get, _names_of(statement)))


@lru_cache(maxsize=_CACHED_LINES)
def _line(target: Target, statement: str, values: _Values) -> AssemblyLine:
    if label := _LABEL.fullmatch(statement):
        return AssemblyLine(statement, None, label[1])
    if branch := _BRANCH.fullmatch(statement):
        return AssemblyLine(statement, _assemble(target, f"{branch[1]} 0", ()), branch[2])
    return AssemblyLine(statement, _assemble(target, statement, values), "")


@lru_cache(maxsize=_CACHED_LINES)
def _coefficients(target: Target, statement: str, values: _Values) -> list[tuple[str, int, int]]:
    """Each name, its stand-in number, and what _STEP more adds to the instruction."""
    found = []
    for index, (name, value) in enumerate(zip(_names_of(statement), values, strict=True)):
        sample = value[0] if isinstance(value, tuple) else _SAMPLE_LITERAL
        stepped = (sample + _STEP, value[1]) if isinstance(value, tuple) else hex(sample + _STEP)
        moved = _assemble(target, statement, (*values[:index], stepped, *values[index + 1 :]))
        instruction = _assemble(target, statement, values)
        if moved.size != instruction.size:
            raise ProbeError(f"The encoding of `{statement}` depends on the value of {name}.")
        found.append((name, sample, _number(moved) - _number(instruction)))
    return found


@lru_cache(maxsize=_CACHED_LINES)
def _assemble(target: Target, statement: str, values: _Values) -> Instruction:
    known = {}
    for name, value in zip(_names_of(statement), values, strict=True):
        if value is None:
            raise ProbeError(f"`{statement}` uses {name}, which nothing declares.")
        known[name] = value
    spelled = with_values(statement, known)
    try:
        return assemble(target, spelled)
    except AssemblyError as error:
        raise ProbeError(f"`{statement}` does not assemble as `{spelled}`: {error}") from error


@lru_cache(maxsize=_CACHED_LINES)
def _pad(run: tuple[Instruction, ...], window: hazards.Window) -> tuple[list[Instruction], hazards.Window]:
    return hazards.pad(run, window)


def no_operations(target: Target, wait_states: int) -> list[Instruction]:
    # The documented range of s_nop is 1 to 8 wait states on some of these GPUs, and LLVM keeps to it.
    counts = [8] * (wait_states // 8) + [wait_states % 8] * bool(wait_states % 8)
    return [assemble(target, f"s_nop {count - 1}") for count in counts]


def _number(instruction: Instruction) -> int:
    return int.from_bytes(instruction.raw, "little")


def _padded(target: Target, lines: Sequence[AssemblyLine]) -> list[AssemblyLine]:
    """With the s_nops that every path through the code needs, and those owed at its end."""
    arriving: dict[str, hazards.Window] = {}
    while True:
        known, window, padded = dict(arriving), hazards.CLEAR, []
        clause: list[Instruction] = []
        for line in lines:
            instruction = line.instruction
            if instruction is None:
                window = hazards.merge(window, arriving.get(line.label, hazards.CLEAR))
            else:
                run = [instruction]
                if clause and not _same_clause(clause[-1], instruction):
                    clause = []
                if clause and not _replayable([*clause, instruction]):
                    run, clause = [*no_operations(target, 1), instruction], []
                clause.append(instruction)
                if line.label == BEYOND:
                    run[:0] = no_operations(target, max(0, _owed(window) - 1))
                run, window = _pad(tuple(run), window)
                padded += [AssemblyLine("", each, "") for each in run[:-1]]
                if line.label:
                    arriving[line.label] = hazards.merge(window, arriving.get(line.label, hazards.CLEAR))
                if instruction.flow is Flow.JUMP:
                    window = hazards.CLEAR
            padded.append(line)
        if arriving == known:
            return padded + [AssemblyLine("", each, "") for each in no_operations(target, _owed(window))]


def _owed(window: hazards.Window) -> int:
    return max([0, *(hazards.reach(producer) - since for producer, since in window)])


def _same_clause(first: Instruction, second: Instruction) -> bool:
    """With XNACK a run of memory instructions is replayed whole, so none may write what one reads."""
    return first.unit is second.unit and first.unit in (Unit.VMEM, Unit.SMEM)


def _replayable(clause: Sequence[Instruction]) -> bool:
    """Nor may a clause both load and store, since the two might have one address."""
    if len({bool(instruction.writes) for instruction in clause}) > 1:
        return False
    return not any(first.writes & second.reads for first in clause for second in clause)


def _distances(lines: Sequence[AssemblyLine]) -> list[int]:
    """The fewest wait states from the start to each line."""
    unreached = 1 << 30
    arriving: dict[str, int] = {}
    while True:
        known, distance, distances = dict(arriving), 0, []
        for _, instruction, label in lines:
            distances.append(distance)
            if instruction is None:
                distance = min(distance, arriving.get(label, unreached))
                continue
            distance += hazards.wait_states(instruction)
            if label:
                arriving[label] = min(distance, arriving.get(label, unreached))
            if instruction.flow is Flow.JUMP:
                distance = unreached
        if arriving == known:
            return distances

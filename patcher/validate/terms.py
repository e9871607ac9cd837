"""Symbolic values, and the state of a wave in terms of what it was where inserted code began."""

from __future__ import annotations

from enum import Enum, auto
from typing import Any

import msgspec

from cdna.flow import Pending
from cdna.isa import File, Operand, registers
from cdna.isa.registers import SCC, VGPR0

WORD = 0xFFFFFFFF
# In `SymbolicState.changed`. VCCZ follows only a write to the whole of VCC, so restoring its halves is not
# enough.
STALE_VCCZ = 1 << 255


class Tag(Enum):
    OLD = auto()  # (OLD, register): what that register held at the start
    NOT = auto()  # (NOT, term)
    LANE = auto()  # (LANE, term, lane): one lane of a vector
    LANES = auto()  # (LANES, term, ((lane, term), ...)): a vector with some lanes overwritten
    LOW = auto()  # (LOW, address): the low half of an address in the loaded object
    HIGH = auto()  # (HIGH, address)
    CARRY = auto()  # (CARRY, address, addend): of adding to LOW
    INITIAL = auto()  # (INITIAL, name, dword): an SGPR that the hardware sets up
    KERNARG = auto()  # (KERNARG, offset): a dword of the kernel's arguments
    IDS = auto()  # (IDS, mask): the packed work-item ids, masked

    __hash__ = object.__hash__


Term = int | tuple[Any, ...] | None  # a constant, a tagged tuple, or unknown
# A vector register is two terms: for the lanes that were active at the start, and for the others.
Vector = tuple[Term, Term]
UNKNOWN: Vector = (None, None)

# Reading a member from its enum is slow.
_SGPR, _CONSTANT, _LITERAL = File.SGPR, File.CONSTANT, File.LITERAL
_OLD: list[Term] = [(Tag.OLD, number) for number in range(registers.COUNT)]
_OLD_EXEC = _OLD[registers.EXEC_LO], _OLD[registers.EXEC_HI]
_NOT_OLD_EXEC = (Tag.NOT, _OLD_EXEC[0]), (Tag.NOT, _OLD_EXEC[1])


class SymbolicState(msgspec.Struct, gc=False):
    changed: int = 0  # the registers that may differ from what they were
    held: int = 0  # those of them whose value is known
    values: dict[int, Any] = {}  # a Term or a Vector for each of `held`
    scratch: dict[int, Vector] = {}  # by byte offset
    pending: Pending = Pending()  # the inserted code's own loads
    drained: bool = False  # all of the kernel's loads have been waited for
    # SCC and the switches of MODE (VSKIP and indexing) have few values, so each is tried in turn.
    first_scc: int | None = None
    first_switches: int = 0
    switches: int | None = 0

    def copy(self) -> SymbolicState:
        return SymbolicState(
            self.changed,
            self.held,
            self.values.copy(),
            self.scratch.copy(),
            self.pending,
            self.drained,
            self.first_scc,
            self.first_switches,
            self.switches,
        )

    @property
    def clobbers(self) -> int:
        mask = self.changed & ~STALE_VCCZ | (registers.VCC_MASK if self.changed & STALE_VCCZ else 0)
        return mask | (registers.MODE_MASK if self.switches != self.first_switches else 0)

    def forget(self, mask: int) -> None:
        self.changed |= mask
        if mask & self.held:
            for number in registers.numbers(mask & self.held):
                del self.values[number]
            self.held &= ~mask

    def get(self, number: int) -> Any:
        if self.changed >> number & 1:
            return self.values.get(number, UNKNOWN if number >= VGPR0 else None)
        return self._first(number)

    def set(self, number: int, value: Any) -> None:
        bit = 1 << number
        self.changed |= bit
        if self.held & bit:
            self.held ^= bit
            del self.values[number]
        if value == self._first(number):
            self.changed ^= bit
        elif value is not None and value != UNKNOWN:
            self.held |= bit
            self.values[number] = value

    def _first(self, number: int) -> Any:
        if number >= VGPR0:
            return _OLD[number], _OLD[number]
        return self.first_scc if number == SCC and self.first_scc is not None else _OLD[number]

    def scalar(self, operand: Operand, dword: int = 0) -> Term:
        if operand.file is _SGPR:
            value: Term = self.get(operand.index + dword)
            return value
        if operand.file is _CONSTANT or (operand.file is _LITERAL and operand.value & WORD != BLURRED):
            return operand.value >> 32 * dword & WORD
        return None

    def under_exec(self, old: Vector, new: Vector) -> Vector:
        """What a vector write leaves."""
        mask = self.get(registers.EXEC_LO), self.get(registers.EXEC_HI)
        if mask == (WORD, WORD):
            return new
        if mask == _OLD_EXEC:
            return new[0], old[1]
        if mask == _NOT_OLD_EXEC:
            return old[0], new[1]
        return old[0] if old[0] == new[0] else None, old[1] if old[1] == new[1] else None

    def join(self, other: SymbolicState) -> SymbolicState:
        """What holds on both of two paths."""
        joined = self.copy()
        joined.changed |= other.changed
        if self.values != other.values:
            for number, value in self.values.items():
                if other.values.get(number) != value:
                    joined.forget(1 << number)
        for offset, value in self.scratch.items() if self.scratch != other.scratch else ():
            if other.scratch.get(offset) != value:
                del joined.scratch[offset]
        joined.pending = self.pending.join(other.pending)
        joined.drained &= other.drained
        joined.switches = self.switches if self.switches == other.switches else None
        return joined

    def renew(self, mask: int) -> None:
        """The kernel itself writes these registers: they are right again, and saved copies are stale."""
        self.forget(mask)
        self.changed &= ~mask
        # The two halves of a vector are those of the old EXEC.
        split = mask & registers.EXEC_MASK
        for number, value in list(self.values.items()):
            if _mentions(value, mask) or (split and number >= VGPR0 and value[0] != value[1]):
                self.forget(1 << number)
        for offset, value in list(self.scratch.items()):
            if _mentions(value, mask) or (split and value[0] != value[1]):
                del self.scratch[offset]
        if mask & registers.SCC_MASK:
            self.first_scc = None


# Stands for any literal, so that probes that differ only in a site's constants are proved once.
# No instruction starts with this word: if it has replaced anything but a literal, decoding fails.
BLURRED = 0xFFC0DE01


def invert(term: Term) -> Term:
    if isinstance(term, int):
        return ~term & WORD
    if term is None:
        return None
    inverse: Term = term[1] if term[0] is Tag.NOT else (Tag.NOT, term)
    return inverse


def read_lane(vector: Term, lane: int) -> Term:
    if not isinstance(vector, tuple):
        return vector
    if vector[0] is not Tag.LANES:
        return Tag.LANE, vector, lane
    lanes: dict[int, Term] = dict(vector[2])
    return lanes[lane] if lane in lanes else read_lane(vector[1], lane)


def write_lane(vector: Term, lane: int, value: Term) -> Term:
    base: Term = vector
    lanes: dict[int, Term] = {}
    if isinstance(vector, tuple) and vector[0] is Tag.LANES:
        base, lanes = vector[1], dict(vector[2])
    lanes[lane] = value
    if value == read_lane(base, lane):
        del lanes[lane]
    return (Tag.LANES, base, tuple(sorted(lanes.items()))) if lanes else base


def _mentions(term: Any, mask: int) -> bool:
    if not isinstance(term, tuple):
        return False
    return bool(mask >> term[1] & 1) if term[0] is Tag.OLD else any(_mentions(part, mask) for part in term)

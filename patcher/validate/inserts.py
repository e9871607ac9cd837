"""Proves what inserted code does to the kernel's registers, once for each distinct run of bytes."""

from __future__ import annotations

from collections.abc import Hashable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cdna import isa
from cdna.flow import VectorMode
from cdna.isa import Instruction, Unit, registers
from patcher.validate.stretch import Stretch, SymbolicRun, starts
from patcher.validate.terms import BLURRED, SymbolicState
from patcher.validate.waitstates import StretchSpacing

_ID_MASKS = (0x3FF, 0xFFFFF)  # the proof of a prologue needs these
_LONGEST_RUN = 8
_CACHED = 1 << 13


class InsertEffect(NamedTuple):
    clobbers: int  # the registers that it may leave changed, in any lane
    early: int  # those that it uses without having waited for the kernel's loads
    defect: str | None = None
    scratch: range = range(0)  # from the lowest byte that it accesses to the highest


class Spanning(NamedTuple):
    """The effect of two inserts that keep registers across the instruction between them."""

    before: InsertEffect  # its `clobbers` are those that the instruction would notice
    after: InsertEffect
    defect: str | None


class Insert:
    """A stretch that must end by falling off its last instruction."""

    def __init__(self, stretch: Stretch) -> None:
        self.stretch = stretch
        self.spacing = StretchSpacing(stretch)
        self._effects = _effects_for(stretch.essence)
        self.plain = self.effect(VectorMode.PLAIN)
        self.defect = stretch.undecodable or stretch.forbidden or self.plain.defect

    def effect(self, mode: VectorMode) -> InsertEffect:
        if mode not in self._effects:
            run = self.stretch.run(starts(mode))
            scratch = range(min(run.scratch), max(run.scratch) + 1) if run.scratch else range(0)
            self._effects[mode] = InsertEffect(
                clobbers_of(run), run.early, defect_of(run, self.stretch), scratch
            )
        return self._effects[mode]


@lru_cache(maxsize=_CACHED)
def _insert(target: isa.Target, raw: bytes, addresses: bool) -> Insert:
    """The objects of one library have many of their probes in common."""
    return Insert(Stretch(target, raw, addresses))


@lru_cache(maxsize=_CACHED)
def _effects_for(essence: Hashable) -> dict[VectorMode, InsertEffect]:
    return {}


class Inserts:
    """The inserts of one patched object, by their addresses in the kernel's copy that is being read."""

    def __init__(self, target: isa.Target) -> None:
        self.target = target
        self._known: dict[bytes, Insert] = {}
        self._exact: dict[bytes, Insert] = {}
        self._spans: dict[tuple[Insert, Instruction, Insert, VectorMode, VectorMode], Spanning] = {}
        self.nothing = self._with_addresses(b"")
        self.read(0, b"")

    def read(self, base: int, text: bytes) -> None:
        self.base, self.text = base, text
        self._blurred = blurred(text)
        self.used_prologue_literals = False

    def at(self, start: int, stop: int) -> Insert:
        """With its literals unknown, unless the proof needs them."""
        if start == stop:
            return self.nothing
        raw = self._blurred[start - self.base : stop - self.base]
        insert = self._known.get(raw)
        if insert is None:
            insert = self._known[raw] = _insert(self.target, raw, False)
        return self.exact(start, stop) if insert.defect else insert

    def exact(self, start: int, stop: int) -> Insert:
        return self._with_addresses(self.text[start - self.base : stop - self.base])

    def prologue(self, start: int, stop: int) -> Insert:
        insert = self._with_addresses(self._blurred[start - self.base : stop - self.base])
        self.used_prologue_literals = bool(insert.defect)
        return self.exact(start, stop) if insert.defect else insert

    def _with_addresses(self, raw: bytes) -> Insert:
        if raw not in self._exact:
            self._exact[raw] = _insert(self.target, raw, True)
        return self._exact[raw]

    def spanning(
        self, before: Insert, instruction: Instruction, after: Insert, modes: list[VectorMode]
    ) -> Spanning:
        key = before, instruction, after, modes[0], modes[1]
        if key not in self._spans:
            self._spans[key] = _span(*key)
        return self._spans[key]


def clobbers_of(run: SymbolicRun) -> int:
    mask = 0
    for departure in run.departures:
        mask |= departure.state.clobbers
    return mask


def defect_of(run: SymbolicRun, stretch: Stretch) -> str | None:
    if not run.departures or any(each.offset != stretch.size or each.call for each in run.departures):
        return "Inserted code does not always go on to what follows it."
    if any(each.state.pending.registers for each in run.departures):
        return "Inserted code does not wait for one of its own loads."
    return run.defect


def _span(
    before: Insert, instruction: Instruction, after: Insert, mode: VectorMode, next_mode: VectorMode
) -> Spanning:
    first = before.stretch.run(starts(mode))
    noticed = instruction.reads | instruction.writes | registers.MODE_MASK
    if mode & VectorMode.INDEXED and instruction.unit is Unit.VALU:
        noticed |= registers.ALL_VECTORS | registers.M0_MASK
    meanwhile = InsertEffect(clobbers_of(first) & noticed, first.early)
    states: list[SymbolicState] = []
    for departure in first.departures:
        departure.state.renew(instruction.writes & ~registers.MODE_MASK)
        for start in starts(next_mode) if instruction.writes & registers.MODE_MASK else [departure.state]:
            states.append(departure.state.copy())
            states[-1].first_switches, states[-1].switches = start.first_switches, start.switches
    second = after.stretch.run(states)
    return Spanning(
        meanwhile, InsertEffect(clobbers_of(second), second.early), defect_of(second, after.stretch)
    )


def blurred(code: bytes) -> bytes:
    """Replaces the literals of ALU instructions. A wrong guess only costs time: see BLURRED."""
    words = np.frombuffer(code, "<u4", len(code) // 4)
    result, has_literal = words.copy(), _has_literal(words[:-1])
    owners = np.flatnonzero(has_literal)
    # A word starts an instruction if an even number of words that could start a long one lead up to it.
    starts_one = np.ones(len(owners), bool)
    which, earlier = np.arange(len(owners)), owners
    for _ in range(_LONGEST_RUN):
        if not len(which):
            break
        is_long = (earlier > 0) & (has_literal[earlier - 1] | (words[earlier - 1] >> 30 == 3))
        which, earlier = which[is_long], earlier[is_long] - 1
        starts_one[which] ^= True
    literals = owners[starts_one] + 1
    for mask in _ID_MASKS:
        literals = literals[words[literals] != mask]
    result[literals] = BLURRED
    return result.tobytes()


def _has_literal(words: NDArray[np.uint32]) -> NDArray[np.bool_]:
    vector = words & 0x800001FF == 0xFF
    scalar = (words >> 30 == 2) & ((words & 0xFF == 0xFF) | (words & 0xFF00 == 0xFF00))
    # SOPK and SOPP have an immediate where the others have their sources.
    immediate = (words >> 28 == 0xB) & (words >> 23 != 0x17D) & (words >> 23 != 0x17E)
    found: NDArray[np.bool_] = vector | scalar & ~immediate
    return found

"""What the code before and after an instruction does to the kernel, proved once for each run of bytes."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cdna import isa
from cdna.flow import Mode
from cdna.isa import Instruction, Unit, registers
from patcher.validate.stretch import Run, Stretch, starts
from patcher.validate.terms import BLURRED, State
from patcher.validate.waitstates import Spacing

_ID_MASKS = (0x3FF, 0xFFFFF)  # the proof of a prologue needs these
_SLICE = 1 << 20  # words at a time, so that the temporary arrays stay small


class Effect(NamedTuple):
    clobbers: int  # the registers that it may leave changed, in any lane
    early: int  # those that it uses without having waited for the kernel's loads


class Spanning(NamedTuple):
    """The effect of two inserts that keep registers across the instruction between them."""

    before: Effect  # its `clobbers` are those that the instruction would notice
    after: Effect
    defect: str | None


class _Proof(NamedTuple):
    effect: Effect
    defect: str | None
    scratch: list[int]


_Proofs = dict[tuple[Hashable, Mode], _Proof]  # by a stretch's essence


class Insert:
    """A stretch that must end by falling off its last instruction."""

    def __init__(self, stretch: Stretch, proofs: _Proofs) -> None:
        self.stretch, self._proofs = stretch, proofs
        self.spacing = Spacing(stretch)
        self.defect = stretch.undecodable or stretch.forbidden
        self.scratch = range(0)
        self._effects: dict[Mode, Effect] = {}
        self.plain = self.effect(Mode.PLAIN)

    def effect(self, mode: Mode) -> Effect:
        if mode not in self._effects:
            key = self.stretch.essence, mode
            proof = self._proofs.get(key) or self._proofs.setdefault(key, _prove(self.stretch, mode))
            self.defect = self.defect or proof.defect
            if proof.scratch:
                ends = [*proof.scratch, *self.scratch[:1], *self.scratch[-1:]]
                self.scratch = range(min(ends), max(ends) + 1)
            self._effects[mode] = proof.effect
        return self._effects[mode]


def _prove(stretch: Stretch, mode: Mode) -> _Proof:
    run = stretch.run(starts(mode))
    return _Proof(Effect(clobbers_of(run), run.early), defect_of(run, stretch), run.scratch)


class Inserts:
    """The inserts of one patched object, by address."""

    def __init__(self, target: isa.Target, base: int, text: bytes) -> None:
        self.target, self.base, self.text = target, base, text
        self._blurred = _blur(np.frombuffer(text, "<u4", len(text) // 4))
        self._known: dict[bytes, Insert] = {}
        self._exact: dict[bytes, Insert] = {}
        self._proofs: _Proofs = {}
        self._spans: dict[tuple[Insert, Instruction, Insert, Mode, Mode], Spanning] = {}
        self.nothing = self.exact(base, base)

    def at(self, start: int, stop: int) -> Insert:
        """With its literals unknown, unless the proof needs them."""
        if start == stop:
            return self.nothing
        raw = self._blurred[start - self.base : stop - self.base]
        insert = self._known.get(raw)
        if insert is None:
            insert = self._known[raw] = Insert(Stretch(self.target, raw, addresses=False), self._proofs)
        return self.exact(start, stop) if insert.defect else insert

    def exact(self, start: int, stop: int) -> Insert:
        return self._with_addresses(self.text[start - self.base : stop - self.base])

    def prologue(self, start: int, stop: int) -> Insert:
        insert = self._with_addresses(self._blurred[start - self.base : stop - self.base])
        return self.exact(start, stop) if insert.defect else insert

    def _with_addresses(self, raw: bytes) -> Insert:
        if raw not in self._exact:
            self._exact[raw] = Insert(Stretch(self.target, raw, addresses=True), {})
        return self._exact[raw]

    def spanning(
        self, before: Insert, instruction: Instruction, after: Insert, modes: list[Mode]
    ) -> Spanning:
        key = before, instruction, after, modes[0], modes[1]
        if key not in self._spans:
            self._spans[key] = _span(*key)
        return self._spans[key]


def clobbers_of(run: Run) -> int:
    mask = 0
    for departure in run.departures:
        mask |= departure.state.clobbers
    return mask


def defect_of(run: Run, stretch: Stretch) -> str | None:
    if not run.departures or any(each.offset != stretch.size or each.call for each in run.departures):
        return "Inserted code does not always go on to what follows it."
    if any(each.state.pending.registers for each in run.departures):
        return "Inserted code does not wait for one of its own loads."
    return run.defect


def _span(before: Insert, instruction: Instruction, after: Insert, mode: Mode, next_mode: Mode) -> Spanning:
    first = before.stretch.run(starts(mode))
    noticed = instruction.reads | instruction.writes | registers.MODE_MASK
    if mode & Mode.INDEXED and instruction.unit is Unit.VALU:
        noticed |= registers.ALL_VECTORS | registers.M0_MASK
    meanwhile = Effect(clobbers_of(first) & noticed, first.early)
    states: list[State] = []
    for departure in first.departures:
        departure.state.renew(instruction.writes & ~registers.MODE_MASK)
        for start in starts(next_mode) if instruction.writes & registers.MODE_MASK else [departure.state]:
            states.append(departure.state.copy())
            states[-1].first_switches, states[-1].switches = start.first_switches, start.switches
    second = after.stretch.run(states)
    return Spanning(meanwhile, Effect(clobbers_of(second), second.early), defect_of(second, after.stretch))


def _blur(words: NDArray[np.uint32]) -> bytes:
    """Replaces each word that follows what looks like an ALU instruction with a literal."""
    blurred = words.copy()
    for start in range(0, len(words), _SLICE):
        part = words[start : min(start + _SLICE, len(words) - 1)]
        vector = part & 0x800001FF == 0xFF
        scalar = (part >> 30 == 2) & ((part & 0xFF == 0xFF) | (part & 0xFF00 == 0xFF00))
        # SOPK and SOPP have an immediate where the others have their sources.
        immediate = (part >> 28 == 0xB) & (part >> 23 != 0x17D) & (part >> 23 != 0x17E)
        literals = start + 1 + np.flatnonzero(vector | scalar & ~immediate)
        blurred[literals[~np.isin(words[literals], _ID_MASKS)]] = BLURRED
    return blurred.tobytes()

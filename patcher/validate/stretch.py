"""A stretch of inserted code, decoded, and executed on symbolic values along all of its paths."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cache, lru_cache
from heapq import heappop, heappush
from itertools import accumulate, pairwise
from typing import NamedTuple

from cdna import isa
from cdna.flow import VectorMode
from cdna.isa import Flow, Instruction, Unit, access_of, memory, registers, wait_of
from cdna.isa.registers import ALL_VECTORS, SCC, SCC_MASK, VCC_MASK
from patcher.validate.semantics import Semantics, scratch_offset, semantics_of
from patcher.validate.terms import STALE_VCCZ, WORD, SymbolicState, Tag

_VSKIP, _INDEXED = VectorMode.VSKIP.value, VectorMode.INDEXED.value
_VECTOR_UNITS = (Unit.VALU, Unit.VMEM, Unit.LDS)
_NEXT, _CALL = Flow.NEXT, Flow.CALL
_SYNCHRONIZES = ("s_barrier", "s_sethalt", "s_setkill", "s_sendmsghalt", "s_set_gpr_idx", "ds_gws")


class _Step(NamedTuple):
    """One instruction with semantics or a side effect, or a run of those that only clobber."""

    touches: int
    writes: int
    vector_alu: bool
    instruction: Instruction | None = None
    semantics: Semantics | None = None
    end: int = 0  # of an s_getpc_b64, the offset after it in its line
    counts: bool = False  # a wait, or an access that matters to one


@dataclass(eq=False, slots=True)
class StraightLine:
    """Instructions of which only the last may branch. Probes have much in common, so these are interned."""

    instructions: tuple[Instruction, ...]
    steps: list[_Step] = field(default_factory=list)
    reads: int = 0
    writes: int = 0
    tests_scc: bool | None = None  # whether the first use of SCC reads it; None if there is none
    forbidden: str | None = None


@dataclass(slots=True)
class Segment:
    """A basic block of a stretch."""

    line: StraightLine
    steps: tuple[_Step, ...]
    end: int
    successors: tuple[int, ...]  # a branch's target comes first

    @property
    def last(self) -> Instruction:
        return self.line.instructions[-1]


class Departure(NamedTuple):
    """One way out of a stretch. Offsets count from its start."""

    offset: int | None  # None for a trap or the wave's end
    state: SymbolicState
    call: Instruction | None = None
    returns_to: int = 0


@dataclass(slots=True)
class SymbolicRun:
    departures: list[Departure] = field(default_factory=list)
    early: int = 0  # the registers written or copied before all of the kernel's loads were waited for
    scratch: list[int] = field(default_factory=list)  # first and last bytes of each access
    defect: str | None = None


class Stretch:
    """Position-independent, and so shared by every site that has the same bytes."""

    def __init__(self, target: isa.Target, raw: bytes, addresses: bool) -> None:
        """With `addresses`, pointers and entry registers are followed through arithmetic too."""
        self.size = len(raw)
        self.reads = self.writes = 0
        self.segments: dict[int, Segment] = {}
        self.undecodable: str | None = None
        self.forbidden: str | None = None
        self._tests_scc: bool | None = None
        instructions = isa.decode_all(target, raw)
        offsets = list(accumulate([instruction.size for instruction in instructions], initial=0))
        cuts = {0, self.size}
        for instruction, end in zip(instructions, offsets[1:], strict=True):
            if instruction.flow is not _NEXT:
                if not instruction.valid:
                    self.undecodable = "Inserted code holds bytes that are no instruction."
                    return
                cuts |= {end, end + (instruction.displacement or 0)}
        inside = sorted([cut for cut in cuts if 0 <= cut <= self.size])
        if not set(offsets).issuperset(inside):
            self.undecodable = "Inserted code branches into the middle of an instruction."
            return
        positions = [bisect_left(offsets, cut) for cut in inside]
        lines = [_line(tuple(instructions[first:stop]), addresses) for first, stop in pairwise(positions)]
        for line in lines:
            self.reads |= line.reads
            self.writes |= line.writes
            self.forbidden = line.forbidden or self.forbidden
            if self._tests_scc is None:
                self._tests_scc = line.tests_scc
        for line, (start, end) in zip(lines, pairwise(inside), strict=True):
            steps = _within(line, self.writes & line.reads)
            self.segments[start] = Segment(line, steps, end, _successors(line.instructions[-1], end))

    @property
    def essence(self) -> Hashable:
        """Equal for stretches that run alike, such as probes that only log different registers."""
        paths = [
            (each.steps, each.end, each.successors, each.last.mnemonic) for each in self.segments.values()
        ]
        return self.size, self._tests_scc, *paths

    def run(self, states: list[SymbolicState], address: int | None = None) -> SymbolicRun:
        """Executes from each of `states`, which it uses up.

        `address` is for code that stands for a jump or call. It gives s_getpc_b64 its value, and makes a
        branch to the start a way out, since a jump may lead to itself.
        """
        run = SymbolicRun()
        for state in states:
            if self._tests_scc and state.first_scc is None and not state.changed & SCC_MASK:
                other = state.copy()
                state.first_scc, other.first_scc = 0, 1
                self._explore(other, address, run)
            self._explore(state, address, run)
        return run

    def _explore(self, first: SymbolicState, address: int | None, run: SymbolicRun) -> None:
        if not self.segments:
            run.departures.append(Departure(0, first))
            return
        known = {0: first}
        pending = [0]
        while pending:
            start = heappop(pending)
            if pending and pending[0] == start:
                continue
            segment, state = self.segments[start], known[start].copy()
            here = None if address is None else address + start
            for step in segment.steps:
                _execute(step, state, here, run)
            last = segment.last
            following = _decided(segment, state)
            if not following:
                run.departures.append(Departure(None, state))
            for offset in following:
                if last.flow is _CALL:
                    run.departures.append(Departure(offset, state, last, segment.end))
                elif offset not in self.segments or (offset == 0 and address is not None):
                    run.departures.append(Departure(offset, state.copy() if len(following) > 1 else state))
                else:
                    joined = known[offset].join(state) if offset in known else state
                    if joined != known.get(offset):
                        known[offset] = joined
                        heappush(pending, offset)


def starts(mode: VectorMode) -> list[SymbolicState]:
    """A state for each setting of the switches that may be on."""
    settings = {mode.value & switches for switches in (0, _VSKIP, _INDEXED, _VSKIP | _INDEXED)}
    return [SymbolicState(first_switches=switches, switches=switches) for switches in sorted(settings)]


@lru_cache(maxsize=1 << 15)
def _line(instructions: tuple[Instruction, ...], addresses: bool) -> StraightLine:
    line = StraightLine(instructions)
    offset = touches = writes = 0
    vector_alu = False
    for instruction in instructions:
        offset += instruction.size
        line.reads |= instruction.reads
        line.writes |= instruction.writes
        step, is_plain, forbidden = _step_of(instruction, addresses)
        if line.tests_scc is None and step.touches & SCC_MASK:
            line.tests_scc = bool(instruction.reads & SCC_MASK)
        if forbidden:
            line.forbidden = f"Inserted code has `{instruction}`, which the kernel could notice."
        if is_plain:
            touches, writes = touches | step.touches, writes | step.writes
            vector_alu |= step.vector_alu
            continue
        if touches:
            line.steps.append(_Step(touches, writes, vector_alu))
            touches, writes, vector_alu = 0, 0, False
        line.steps.append(step._replace(end=offset) if step.end else step)
    if touches:
        line.steps.append(_Step(touches, writes, vector_alu))
    return line


@lru_cache(maxsize=1 << 15)
def _within(line: StraightLine, written: int) -> tuple[_Step, ...]:
    """Its steps, less their reads of registers that no step can have written, saved or begun to load."""
    return tuple(
        [
            step
            if step.instruction
            else _Step(step.touches & written | step.writes, step.writes, step.vector_alu)
            for step in line.steps
        ]
    )


def _successors(last: Instruction, end: int) -> tuple[int, ...]:
    if last.flow is _NEXT:
        return (end,)
    if last.displacement is None:
        return ()
    return (end + last.displacement, end) if last.flow is Flow.BRANCH else (end + last.displacement,)


def _decided(segment: Segment, state: SymbolicState) -> tuple[int, ...]:
    mnemonic = segment.last.mnemonic
    if mnemonic in ("s_cbranch_scc0", "s_cbranch_scc1") and isinstance(scc := state.get(SCC), int):
        return (segment.successors[scc != int(mnemonic[-1])],)
    return segment.successors


def _execute(step: _Step, state: SymbolicState, address: int | None, run: SymbolicRun) -> None:
    touches, writes, vector_alu, instruction, semantics, end, counts = step
    if state.switches != 0:
        is_vector = vector_alu or (instruction is not None and instruction.unit in _VECTOR_UNITS)
        if state.switches is None:
            if is_vector:
                state.forget(ALL_VECTORS | writes)
                return
        elif state.switches & _VSKIP and is_vector and instruction is not None:
            return
        elif state.switches == _INDEXED and vector_alu:
            state.forget(ALL_VECTORS | writes)
            return
    if not state.drained:
        run.early |= touches
    loading = state.pending.registers
    if touches & loading and (instruction is None or state.pending.conflicts(instruction)):
        run.defect = (
            f"Inserted code uses {registers.describe(touches & loading)} before its load is waited for."
        )
    if instruction is None:
        state.forget(writes)
        return
    if counts:
        _count(instruction, state, run)
    if semantics is not None:
        semantics(state, instruction)
    elif end and address is not None:
        state.set(instruction["sdst"].index, (Tag.LOW, address + end & WORD))
        state.set(instruction["sdst"].index + 1, (Tag.HIGH, address + end))
    elif writes:
        state.forget(writes)
    if writes & VCC_MASK:
        whole = writes & VCC_MASK == VCC_MASK
        state.changed = state.changed & ~STALE_VCCZ if whole else state.changed | STALE_VCCZ


def _count(instruction: Instruction, state: SymbolicState, run: SymbolicRun) -> None:
    """What a wait or a memory access does, apart from giving registers their values."""
    access, wait = access_of(instruction), wait_of(instruction)
    state.pending = state.pending.after(instruction)
    if wait is not None and not wait.vmcnt and not wait.lgkmcnt:
        state.drained = True
    if access is not None and access.mode is memory.AddressMode.SCRATCH:
        offset = scratch_offset(state, instruction)
        if offset is None or offset % 4 or access.width % 4 or access.to_lds:
            run.defect = f"Where `{instruction}` leads in scratch cannot be told."
        else:
            run.scratch += [offset, offset + access.width - 1]


@cache
def _step_of(instruction: Instruction, addresses: bool) -> tuple[_Step, bool, bool]:
    """Its step, whether that does nothing but clobber, and whether no probe may have it."""
    access, semantics = access_of(instruction), semantics_of(instruction, addresses)
    touches = instruction.reads | instruction.writes
    vector_alu = instruction.unit is Unit.VALU
    # An access with no result fills nothing. It ages others, but ignoring that errs on the safe side.
    counted = access is not None and (access.returns or access.mode is memory.AddressMode.SCRATCH)
    plain = semantics is None and not counted and not instruction.writes & VCC_MASK
    plain = plain and instruction.mnemonic not in ("s_waitcnt", "s_getpc_b64")
    forbidden = instruction.mnemonic.startswith(_SYNCHRONIZES)
    if access is not None:
        stores = access.operation in (memory.MemoryOperation.STORE, memory.MemoryOperation.ATOMIC)
        may_be_lds = access.queue in (memory.Queue.DS, memory.Queue.FLAT)
        forbidden |= (
            access.to_lds or (stores and may_be_lds) or access.mode is memory.AddressMode.SCALAR_SCRATCH
        )
    end = instruction.size if instruction.mnemonic == "s_getpc_b64" else 0
    counts = counted or instruction.mnemonic == "s_waitcnt"
    return (
        _Step(touches, instruction.writes, vector_alu, instruction, semantics, end, counts),
        plain,
        forbidden,
    )

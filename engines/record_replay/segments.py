"""Cuts a kernel into segments, and lays out the one record that a wave writes for each.

A segment is a run of sites in one basic block, so whoever knows that it ran knows all its waits, barriers
and fences. Only operands are logged, and each only once while its registers keep their value. The probes
and the host's expansion are both made from this plan.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from cdna.flow import Block, Body, VectorMode
from cdna.isa import Instruction, MemoryAccess, Unit, access_of, registers
from cdna.isa.memory import AddressMode, MemoryOperation, Queue
from engines.record_replay import layout
from engines.sites import Class, Sites

STEPS_MAX = 128
_PRIVATE = (AddressMode.SCRATCH, AddressMode.SCALAR_SCRATCH)
_SMEM = Unit.SMEM
_SCALAR_BYTES_A_SITE = 64  # EXEC, a descriptor, an offset, M0, scalar data, and the turn


class Treatment(NamedTuple):
    """What a site needs besides its operands."""

    is_blind: bool = False  # no operands at all
    is_sequenced: bool = False  # it runs under the lock, and logs its turn: a sequence number and a stamp
    is_published: bool = False  # the host must be able to see it without waiting for the chunk to fill


class Logged(NamedTuple):
    """Registers that go into a record: one vector register to a row, or scalar ones to the header."""

    first: int
    dwords: int
    slot: int  # a row's index, or a byte offset in the header


@dataclass(slots=True)
class LoggedSite:
    """One site, and the slots that hold its operands. Those of a scalar site are all in the header."""

    offset: int  # of the instruction in its block
    instruction: Instruction
    kind: Class
    access: MemoryAccess | None
    treatment: Treatment
    logged: list[Logged] = field(default_factory=list)  # what this site's probe stores
    slots: dict[str, list[int]] = field(default_factory=dict)  # by role; some are from earlier sites

    @property
    def may_write_global(self) -> bool:
        return self.kind is not Class.LOAD and self.instruction.unit is not Unit.LDS


@dataclass(eq=False)
class LogSegment:
    """Its record is known by the address of its last site, whose probe completes it."""

    steps: list[LoggedSite] = field(default_factory=list)
    rows: int = 0
    scalar_bytes: int = 4
    skipped: int | None = None  # the slot that says whether VSKIP was on, where it may be

    @property
    def header_bytes(self) -> int:
        return -(-self.scalar_bytes // layout.LINE_BYTES) * layout.LINE_BYTES

    @property
    def size(self) -> int:
        return self.header_bytes + self.rows * layout.ROW_BYTES

    def take_scalars(self, count: int) -> int:
        self.scalar_bytes += 4 * count
        return self.scalar_bytes - 4 * count

    def take_row(self) -> int:
        self.rows += 1
        return self.rows - 1


_PLAIN = Treatment()
_Runs = tuple[tuple[int, int], ...]  # of registers: the first, and how many

Plan = list[tuple[Block, tuple[LogSegment, ...]]]
_Key = tuple[Body, tuple[Treatment, ...], tuple[VectorMode, ...], bool]


def plan_segments(sites: Sites) -> Plan:
    """Blocks with equal code and equal needs share their segments, across the kernels of an object."""
    known: dict[_Key, tuple[LogSegment, ...]] = sites.program.cache("record-replay segments")
    graph, treatments = sites.graph, _treatments(sites)
    modes = sites.program.modes(graph)
    # VGPRs past accum_offset are AGPRs by another name, so a write may change an operand unseen.
    aliased = registers.vgprs_used(graph.registers) > graph.kernel.descriptor.accum_offset
    plan: Plan = []
    for block in graph.blocks:
        found = sites.in_block[block.index]
        if not found:
            continue
        needs = tuple([treatments.get(site.address, _PLAIN) for site in found])
        key = block.body, needs, tuple(modes.before(block)) if modes.any else (), aliased
        segments = known.get(key)
        if segments is None:
            steps = [
                LoggedSite(site.address - block.address, site.instruction, site.kind, site.access, need)
                for site, need in zip(found, needs, strict=True)
            ]
            segments = known[key] = tuple(_cut(block.body, steps, key[2], aliased))
        plan.append((block, segments))
    return plan


def _treatments(sites: Sites) -> dict[int, Treatment]:
    sequenced = sites.synchronizing
    found = dict.fromkeys(sites.kernarg_loads | sites.unclassified, Treatment(is_blind=True))
    found |= dict.fromkeys(sequenced, Treatment(is_sequenced=True, is_published=True))
    if sequenced:
        # Otherwise a wave that idles at a barrier would hold back the replay of all that spin meanwhile.
        found |= {site.address: Treatment(is_published=True) for site in sites if site.kind is Class.BARRIER}
    return found


def _cut(
    body: Body, steps: list[LoggedSite], modes: tuple[VectorMode, ...], aliased: bool
) -> Iterator[LogSegment]:
    record, done = _Record(), 0
    for step in steps:
        position, written = bisect_left(body.offsets, step.offset), 0
        for index in range(done, position):
            writes = body.instructions[index].writes
            written |= writes
            if modes or aliased:
                if writes & registers.ALL_VECTORS and (aliased or VectorMode.INDEXED in modes[index]):
                    written |= registers.ALL_VECTORS
                if modes and writes & registers.MODE_MASK and record.segment.steps:
                    yield record.segment
                    record = _Record()
        record.forget(written)
        done, wanted = position, _operands(step.instruction, step.treatment)
        if not record.has_space(wanted):
            yield record.segment
            record = _Record()
        record.add(step, wanted, may_skip=bool(modes) and VectorMode.VSKIP in modes[position])
        if step.treatment.is_published:
            yield record.segment
            record = _Record()
    if record.segment.steps:
        yield record.segment


class _Wanted(NamedTuple):
    """The registers that tell what a site touched and stored."""

    by_role: tuple[tuple[str, _Runs], ...] = ()
    rows: tuple[int, ...] = ()  # the vector ones among them
    seen: int = 0  # how many dwords a compare-exchange finds in memory


class _Record:
    """A segment in the making, and which registers its record holds as they are now."""

    def __init__(self) -> None:
        self.segment = LogSegment()
        # VSKIP skips the probes of vector sites only, so scalar sites cannot rely on what those log.
        self._slots: dict[tuple[int, int, bool], int] = {}
        self._held = 0

    def forget(self, written: int) -> None:
        if written & registers.EXEC_MASK:
            written |= registers.ALL_VECTORS  # a row holds only the lanes that were on
        if written & self._held:
            self._slots = {
                key: slot for key, slot in self._slots.items() if not registers.span(*key[:2]) & written
            }
            self._held &= ~written

    def has_space(self, wanted: _Wanted) -> bool:
        rows = sum([(first, 1, True) not in self._slots for first in wanted.rows]) if wanted.rows else 0
        return (
            len(self.segment.steps) < STEPS_MAX
            and self.segment.rows + rows + wanted.seen <= layout.ROWS_MAX
            and self.segment.scalar_bytes + _SCALAR_BYTES_A_SITE <= layout.HEADER_BYTES_MAX
        )

    def add(self, step: LoggedSite, wanted: _Wanted, may_skip: bool) -> None:
        segment, vector = self.segment, step.instruction.unit is not _SMEM
        segment.steps.append(step)
        if may_skip and segment.skipped is None:
            segment.skipped = segment.take_scalars(1)
        for role, runs in wanted.by_role:
            step.slots[role] = [self._slot(step, first, count, vector) for first, count in runs]
        if step.treatment.is_sequenced:
            step.slots["turn"] = [segment.take_scalars(2)]
        if wanted.seen:
            step.slots["seen"] = [
                segment.take_row() if vector else segment.take_scalars(1) for _ in range(wanted.seen)
            ]

    def _slot(self, step: LoggedSite, first: int, count: int, vector: bool) -> int:
        key = first, count, vector
        if key not in self._slots:
            is_row = first >= registers.VGPR0
            self._slots[key] = self.segment.take_row() if is_row else self.segment.take_scalars(count)
            self._held |= registers.span(first, count)
            step.logged.append(Logged(first, count, self._slots[key]))
        return self._slots[key]


@cache
def _operands(instruction: Instruction, treatment: Treatment) -> _Wanted:
    access = access_of(instruction)
    if access is None or treatment.is_blind or not access.touches_memory or access.mode in _PRIVATE:
        return _Wanted()
    wanted: dict[str, _Runs] = {}
    if access.queue is not Queue.SCALAR:
        wanted["exec"] = ((registers.EXEC, 2),)
    if access.vaddr is not None:
        wanted["address"] = _singles(access.vaddr.number, access.vaddr.dwords)
    if base := access.saddr or access.srsrc:
        wanted["base"] = ((base.number, base.dwords),)
    if access.soffset is not None and access.soffset.is_register:
        wanted["soffset"] = ((access.soffset.number, 1),)
    if access.to_lds or access.mode in (AddressMode.DS_LANE, AddressMode.DS_COUNTER):
        wanted["m0"] = ((registers.M0, 1),)
    dwords, seen = -(-access.width // 4), 0
    if access.operation is MemoryOperation.STORE:
        firsts = [piece.data for piece in access.pieces if piece.data is not None]
        wanted["data"] = tuple(run for first in firsts for run in _singles(first, dwords))
    elif access.compared is not None and treatment.is_sequenced:
        wanted["data"], seen = _singles(access.compared, dwords), dwords
    rows = {first for runs in wanted.values() for first, _ in runs if first >= registers.VGPR0}
    return _Wanted(tuple(wanted.items()), tuple(rows), seen)


def _singles(first: int, count: int) -> _Runs:
    return tuple((first + index, 1) for index in range(count))

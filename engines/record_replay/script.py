"""Encodes a kernel's segments as native tables, which give each record's events and their operands."""

from __future__ import annotations

import ctypes
from enum import IntEnum
from typing import Annotated, Any

from cdna import native
from cdna.events import Effect, EventKind
from cdna.isa import MemoryAccess, Unit, wait_of
from cdna.isa.memory import AddressMode, MemoryOperation
from cdna.native import Array, Struct, boolean, i32, u8, u16, u32, u64
from engines.record_replay import layout
from engines.record_replay.segments import LoggedSite, LogSegment, Plan
from engines.sites import Class

ABSENT = 0  # no operand is at a record's very start, where its name is


class Addressing(IntEnum):
    NONE = 0
    LDS = 1
    LDS_LANE = 2
    LDS_COUNTER = 3
    FLAT = 4
    GLOBAL = 5
    BUFFER = 6
    SCALAR = 7
    SCALAR_BUFFER = 8


class ScriptLine(Struct):
    """One event of a segment. The operands are byte offsets in its record, or ABSENT."""

    site: u64
    offset: i32  # the instruction's immediate
    constant: u32  # its soffset, if that is no register
    piece_offsets: Annotated[Array[u32], 2]
    operand: u16
    kind: u8
    queue: u8
    scope: u8
    addressing: u8
    effect: u8
    width: u8
    pieces: u8
    shift: u8  # of what is stored: 16 for the high half of a register
    lds_stride: u8  # 0 unless it loads straight into LDS
    lds_width: u8
    is_scalar: boolean
    can_be_skipped: boolean
    compares_floats: boolean
    may_write_global: boolean
    lanes: u16
    low: u16  # the address or a buffer's offset
    high: u16  # the address's high half or a buffer's index
    base: u16
    soffset: u16
    m0: u16
    turn: u16
    data: Annotated[Array[u16], 4]
    seen: Annotated[Array[u16], 2]


class Passage(Struct):
    """The lines of one segment."""

    site: u32
    first: u32
    count: u16
    size: u16  # of its record
    skipped: u16
    scalar_bytes: u16


_KINDS = {
    MemoryOperation.WRITE_BACK: EventKind.WRITE_BACK,
    MemoryOperation.INVALIDATE: EventKind.INVALIDATE,
    MemoryOperation.SCALAR_WRITE_BACK: EventKind.SCALAR_WRITE_BACK,
    MemoryOperation.SCALAR_INVALIDATE: EventKind.SCALAR_INVALIDATE,
}
_ADDRESSINGS = {
    AddressMode.DS: Addressing.LDS,
    AddressMode.DS_LANE: Addressing.LDS_LANE,
    AddressMode.DS_COUNTER: Addressing.LDS_COUNTER,
    AddressMode.FLAT: Addressing.FLAT,
    AddressMode.GLOBAL: Addressing.GLOBAL,
    AddressMode.BUFFER: Addressing.BUFFER,
    AddressMode.SCALAR: Addressing.SCALAR,
    AddressMode.SCALAR_BUFFER: Addressing.SCALAR_BUFFER,
}


class Script:
    """`passages` is a hash table by the segment's last site, with linear probing; 0 marks a free place."""

    def __init__(self, plan: Plan) -> None:
        placed = [(block.address, segment) for block, segments in plan for segment in segments]
        self.mask = (1 << (2 * len(placed)).bit_length()) - 1
        self.passages = (native.ctype(Passage) * (self.mask + 1))()
        self.lines = (native.ctype(ScriptLine) * sum(len(segment.steps) for _, segment in placed))()
        first = 0
        for address, segment in placed:
            self._add(address + segment.steps[-1].offset, first, segment)
            for index, step in enumerate(segment.steps, first):
                self.lines[index].site = address + step.offset
                _describe(self.lines[index], step, segment)
            first += len(segment.steps)

    @property
    def addresses(self) -> tuple[int, int]:
        return ctypes.addressof(self.passages), ctypes.addressof(self.lines)

    def _add(self, site: int, first: int, segment: LogSegment) -> None:
        place = site >> 2 & self.mask
        while self.passages[place].site:
            place = place + 1 & self.mask
        passage = self.passages[place]
        passage.site, passage.first, passage.count = site, first, len(segment.steps)
        passage.size, passage.skipped = segment.size, segment.skipped or ABSENT
        passage.scalar_bytes = segment.scalar_bytes


def _describe(line: Any, step: LoggedSite, segment: LogSegment) -> None:
    access = step.access
    if access is None:
        wait = wait_of(step.instruction)
        line.kind = EventKind.BARRIER if wait is None else EventKind.WAIT
        line.operand = 0 if wait is None else wait.vmcnt | wait.lgkmcnt << 8
        return
    line.kind = _KINDS.get(access.operation, EventKind.ACCESS)
    line.queue, line.scope = access.queue, access.scope
    line.can_be_skipped = step.instruction.unit in (Unit.LDS, Unit.VMEM)
    if step.kind in (Class.LOAD, Class.STORE, Class.ATOMIC) and not step.treatment.is_blind:
        _describe_access(line, step, access)
        _place_operands(line, step, access, segment)


def _describe_access(line: Any, step: LoggedSite, access: MemoryAccess) -> None:
    line.addressing, line.is_scalar = _ADDRESSINGS[access.mode], not line.can_be_skipped
    if step.kind is Class.ATOMIC:
        line.effect = Effect.FETCH_UPDATE if access.returns else Effect.UPDATE
    else:
        line.effect = Effect.LOAD if step.kind is Class.LOAD else Effect.STORE
    line.may_write_global = step.may_write_global
    line.offset, line.width, line.pieces = access.offset, access.width, len(access.pieces)
    line.piece_offsets[: len(access.pieces)] = [piece.offset for piece in access.pieces]
    line.compares_floats = access.element.startswith("f")
    line.shift = 16 if access.half.value == "high" else 0
    line.lds_stride, line.lds_width = access.lds_stride, access.lds_width
    if access.soffset is not None and not access.soffset.is_register:
        line.constant = access.soffset.value


def _place_operands(line: Any, step: LoggedSite, access: MemoryAccess, segment: LogSegment) -> None:
    def places(role: str) -> list[int]:
        slots = step.slots.get(role, [])
        return slots if line.is_scalar else [segment.header_bytes + row * layout.ROW_BYTES for row in slots]

    line.lanes, line.base, line.soffset, line.m0, line.turn = (
        step.slots.get(role, [ABSENT])[0] for role in ("exec", "base", "soffset", "m0", "turn")
    )
    address, data, seen = places("address"), places("data"), places("seen")
    if access.idxen:
        line.high = address.pop(0)
    if address:
        line.low = address.pop(0)
    if address:
        line.high = address.pop(0)
    line.data[: len(data)], line.seen[: len(seen)] = data, seen

"""Unpacks chunks of events into plain objects, with every byte that an instruction touched."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from dataclasses import dataclass

from cdna.device import WAVE_SIZE
from cdna.events import AddressForm, Effect, EventKind, Queue, Scope, Space

_EVENT = struct.Struct("<IBBBBIHHQQ")
_PART = struct.Struct("<QQiBBBBBxH4x")
_ADDRESSES = {AddressForm.OFFSETS: struct.Struct("<64I"), AddressForm.ABSOLUTE: struct.Struct("<64Q")}
_ROW = 4 * WAVE_SIZE


@dataclass(frozen=True)
class LaneAccesses:
    """What the lanes of one instruction did to one space."""

    space: Space
    effect: Effect
    width: int
    bytes: dict[int, int | None]  # by address: the value that was stored, where it is known
    aligned: bool


@dataclass(frozen=True)
class ReferenceStep:
    """One wave instruction."""

    kind: EventKind
    queue: Queue
    scope: Scope
    workgroup: int
    wave: int
    operand: int
    site: int
    touches: tuple[LaneAccesses, ...]


def steps(chunk: bytes) -> Iterator[ReferenceStep]:
    start = 0
    while start < len(chunk):
        size, kind, queue, scope, parts, workgroup, wave, operand, site, _ = _EVENT.unpack_from(chunk, start)
        touches = tuple(_touches(chunk, start + _EVENT.size, parts))
        yield ReferenceStep(
            EventKind(kind), Queue(queue), Scope(scope), workgroup, wave, operand, site, touches
        )
        start += size


def _touches(chunk: bytes, start: int, count: int) -> Iterator[LaneAccesses]:
    for _ in range(count):
        lanes, base, stride, width, space, effect, form, has_values, size = _PART.unpack_from(chunk, start)
        values = start + _PART.size
        if form == AddressForm.STRIDED:
            addresses = [base + lane * stride for lane in range(WAVE_SIZE)]
        else:
            origin = base if form == AddressForm.OFFSETS else 0
            addresses = [origin + each for each in _ADDRESSES[form].unpack_from(chunk, values)]
            values += _ADDRESSES[form].size
        active = [(lane, address) for lane, address in enumerate(addresses) if lanes >> lane & 1]
        touched: dict[int, int | None] = {}
        for lane, address in active:
            for byte in range(width):
                at = values + byte // 4 * _ROW + 4 * lane + byte % 4
                touched[address + byte] = chunk[at] if has_values else None
        aligned = all(address % width == 0 for _, address in active)
        yield LaneAccesses(Space(space), Effect(effect), width, touched, aligned)
        start += size

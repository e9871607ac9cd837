"""Traces a code pointer of unknown value back to where it came from.

The graph takes such a pointer for a return address, or for the start of some function. A patched copy has
no other place to go, so that must be confirmed.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from cdna.flow.graph import Block, Exit
from cdna.flow.text import Text
from cdna.flow.values import ValueKind, Values
from cdna.isa import File, Flow, Instruction, Operand, Unit, registers
from cdna.isa.arithmetic import SCALAR_COPIES, SCALAR_SELECTS, sources_of

_COPIES = SCALAR_COPIES - {"s_movk_i32"} | SCALAR_SELECTS | {"s_cmov_b32", "s_cmov_b64"}

_Place = tuple[int, int | None]  # a scalar register, or a vector register and its lane


class _Change(IntEnum):
    """The most that happens to a value on its way to the transfer."""

    COPIED = auto()
    MASKED = auto()  # as a tagged pointer is
    OFFSET = auto()


class _Origin(Enum):
    FITTING = auto()
    # Compilers leave paths that cannot be taken, on which a register holds what it was last used for.
    UNFITTING = auto()
    OFF_GRAPH = auto()  # an address in the code, where the graph does not lead


class _Cursor(NamedTuple):
    """The value that `place` holds before the instruction at `position` of a block."""

    block: int
    position: int
    place: _Place
    change: _Change = _Change.COPIED
    call: Block | None = None  # while the cursor is inside a callee, so that it leaves by the same call


class Origins:
    def __init__(self, text: Text, blocks: Sequence[Block], entries: Collection[int], values: Values) -> None:
        self._text, self._blocks, self._entries, self._values = text, blocks, entries, values
        self._calls = {block.end: block for block in blocks if block.exit is Exit.CALL}

    def confirm(self, transfer: Block) -> bool:
        """Whether some origin of a transfer's pointer fits its edges, and none is off the graph."""
        pointer = transfer.body.instructions[-1]["src0"].number
        pending = [_Cursor(transfer.index, len(transfer.body.sizes) - 1, (pointer, None))]
        seen, fits = set(pending), False
        while pending:
            for found in self._step_back(transfer, pending.pop()):
                if found is _Origin.OFF_GRAPH:
                    return False
                fits |= found is _Origin.FITTING
                if isinstance(found, _Cursor) and found not in seen:
                    seen.add(found)
                    pending.append(found)
        return fits

    def _step_back(self, transfer: Block, cursor: _Cursor) -> Iterator[_Cursor | _Origin]:
        block, (register, lane) = self._blocks[cursor.block], cursor.place
        for position in reversed(range(cursor.position if block.body.writes >> register & 1 else 0)):
            instruction = block.body.instructions[position]
            if instruction.writes >> register & 1 and _lane_written(instruction) in (None, lane):
                return self._written(transfer, cursor._replace(position=position), instruction)
        return self._inherited(transfer, cursor)

    def _inherited(self, transfer: Block, cursor: _Cursor) -> Iterator[_Cursor | _Origin]:
        block = self._blocks[cursor.block]
        if block.index in self._entries:
            yield _opaque(cursor)
        for source in map(self._blocks.__getitem__, block.predecessors):
            if source.exit is Exit.RETURN:
                yield from self._across_call(source, block, cursor)
            elif source.exit is not Exit.CALL:
                yield _at_end(source, cursor)
            elif cursor.call is not None:
                if source is cursor.call:
                    yield _at_end(source, cursor)._replace(call=None)
            elif transfer.exit is Exit.RETURN and _link(source) == cursor.place:
                yield _Origin.FITTING if cursor.change is _Change.COPIED else _Origin.OFF_GRAPH
            else:
                yield _at_end(source, cursor)

    def _across_call(self, returning: Block, behind: Block, cursor: _Cursor) -> Iterator[_Cursor | _Origin]:
        call = self._calls.get(behind.address)
        if call is None:  # nothing reaches it
            return
        if cursor.call is None:
            yield _at_end(returning, cursor)._replace(call=call)
        else:  # the callee's own callees may keep the value, or replace it
            yield from (_at_end(call, cursor), _opaque(cursor))

    def _written(self, transfer: Block, cursor: _Cursor, writer: Instruction) -> Iterator[_Cursor | _Origin]:
        (register, lane), mnemonic = cursor.place, writer.mnemonic
        if lane is not None:
            yield _source(cursor, writer["src0"]) if _lane_written(writer) == lane else _opaque(cursor)
            return
        if writer.flow in (Flow.CALL, Flow.INDIRECT_CALL):
            yield _Origin.UNFITTING
            return
        if mnemonic in _COPIES:
            dword = register - writer["sdst"].number
            yield from (_source(cursor, source, dword) for source in sources_of(writer))
            if mnemonic.startswith("s_cmov"):
                yield cursor
            return
        if mnemonic == "v_readlane_b32" and writer["src1"].file is File.CONSTANT:
            yield cursor._replace(place=(writer["src0"].number, writer["src1"].value))
            return
        value = self._values.after(self._blocks[cursor.block], cursor.position, register)
        if value is not None and value.kind in (ValueKind.ADDRESS, ValueKind.TABLE):
            is_exact = value.kind is ValueKind.ADDRESS and cursor.change is _Change.COPIED
            for address in value.members:
                if is_exact and address in transfer.targets:
                    yield _Origin.FITTING
                elif address in self._text:
                    yield _Origin.OFF_GRAPH
        elif writer.unit is Unit.SALU:
            change = _Change.OFFSET if mnemonic.startswith(("s_add", "s_sub")) else _Change.MASKED
            for number in registers.numbers(writer.reads & registers.ALL_SCALARS):
                yield cursor._replace(place=(number, None), change=max(change, cursor.change))
        else:
            yield _opaque(cursor)


def _opaque(cursor: _Cursor) -> _Origin:
    """For a value from memory, a vector register or the launch, which may be any whole pointer."""
    return _Origin.UNFITTING if cursor.change is _Change.OFFSET else _Origin.FITTING


def _source(cursor: _Cursor, operand: Operand, dword: int = 0) -> _Cursor | _Origin:
    if operand.file is not File.SGPR:
        return _opaque(cursor)
    return cursor._replace(place=(operand.number + dword, None))


def _at_end(block: Block, cursor: _Cursor) -> _Cursor:
    return cursor._replace(block=block.index, position=len(block.body.sizes))


def _link(call: Block) -> _Place:
    return call.body.instructions[-1]["sdst"].number, None


def _lane_written(instruction: Instruction) -> int | None:
    if instruction.mnemonic != "v_writelane_b32" or instruction["src1"].file is not File.CONSTANT:
        return None
    return instruction["src1"].value

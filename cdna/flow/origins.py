"""Traces a code pointer of unknown value back to where it came from.

The graph takes such a pointer for a return address, or for the start of some function. A patched copy has
no other place to go, so that must be borne out.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from enum import Enum, IntEnum, auto
from typing import TYPE_CHECKING, NamedTuple

from cdna.flow.graph import Block, Exit
from cdna.flow.values import ValueKind, Values
from cdna.isa import File, Flow, Instruction, Operand, Unit, registers

if TYPE_CHECKING:
    from cdna.flow.program import Program

_COPIES = ("s_mov_b32", "s_mov_b64", "s_cselect_b32", "s_cselect_b64", "s_cmov_b32", "s_cmov_b64")
_ADDITIONS = ("s_add", "s_sub")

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
    STRAY = auto()  # an address in the code, where the graph does not lead


class _Trail(NamedTuple):
    """The value that `place` holds before the instruction at `position` of a block."""

    block: int
    position: int
    place: _Place
    change: _Change = _Change.COPIED
    call: Block | None = None  # while the trail is inside a callee, so that it leaves by the same call


class Origins:
    def __init__(
        self, program: Program, blocks: Sequence[Block], entries: Collection[int], values: Values
    ) -> None:
        self._program, self._blocks, self._entries, self._values = program, blocks, entries, values
        self._calls = {block.end: block for block in blocks if block.exit is Exit.CALL}

    def bear_out(self, transfer: Block) -> bool:
        """Whether some origin of a transfer's pointer fits its edges, and none is stray."""
        pointer = transfer.body.instructions[-1]["src0"].number
        pending = [_Trail(transfer.index, len(transfer.body.sizes) - 1, (pointer, None))]
        seen, fits = set(pending), False
        while pending:
            for found in self._step_back(transfer, pending.pop()):
                if found is _Origin.STRAY:
                    return False
                fits |= found is _Origin.FITTING
                if isinstance(found, _Trail) and found not in seen:
                    seen.add(found)
                    pending.append(found)
        return fits

    def _step_back(self, transfer: Block, trail: _Trail) -> Iterator[_Trail | _Origin]:
        block, (register, lane) = self._blocks[trail.block], trail.place
        for position in reversed(range(trail.position if block.body.writes >> register & 1 else 0)):
            instruction = block.body.instructions[position]
            if instruction.writes >> register & 1 and _lane_written(instruction) in (None, lane):
                return self._written(transfer, trail._replace(position=position), instruction)
        return self._inherited(transfer, trail)

    def _inherited(self, transfer: Block, trail: _Trail) -> Iterator[_Trail | _Origin]:
        block = self._blocks[trail.block]
        if block.index in self._entries:
            yield _opaque(trail)
        for source in map(self._blocks.__getitem__, block.predecessors):
            if source.exit is Exit.RETURN:
                yield from self._across_call(source, block, trail)
            elif source.exit is not Exit.CALL:
                yield _at_end(source, trail)
            elif trail.call is not None:
                if source is trail.call:
                    yield _at_end(source, trail)._replace(call=None)
            elif transfer.exit is Exit.RETURN and _link(source) == trail.place:
                yield _Origin.FITTING if trail.change is _Change.COPIED else _Origin.STRAY
            else:
                yield _at_end(source, trail)

    def _across_call(self, returning: Block, behind: Block, trail: _Trail) -> Iterator[_Trail | _Origin]:
        call = self._calls.get(behind.address)
        if call is None:  # nothing reaches it
            return
        if trail.call is None:
            yield _at_end(returning, trail)._replace(call=call)
        else:  # the callee's own callees may keep the value, or replace it
            yield from (_at_end(call, trail), _opaque(trail))

    def _written(self, transfer: Block, trail: _Trail, writer: Instruction) -> Iterator[_Trail | _Origin]:
        (register, lane), mnemonic = trail.place, writer.mnemonic
        if lane is not None:
            yield _source(trail, writer["src0"]) if _lane_written(writer) == lane else _opaque(trail)
            return
        if writer.flow in (Flow.CALL, Flow.INDIRECT_CALL):
            yield _Origin.UNFITTING
            return
        if mnemonic in _COPIES:
            dword = register - writer["sdst"].number
            sources = (writer.operand("src0"), writer.operand("src1"))
            yield from (_source(trail, source, dword) for source in sources if source is not None)
            if mnemonic.startswith("s_cmov"):
                yield trail
            return
        if mnemonic == "v_readlane_b32" and writer["src1"].file is File.CONSTANT:
            yield trail._replace(place=(writer["src0"].number, writer["src1"].value))
            return
        value = self._values.after(self._blocks[trail.block], trail.position, register)
        if value is not None and value.kind in (ValueKind.ADDRESS, ValueKind.TABLE):
            is_exact = value.kind is ValueKind.ADDRESS and trail.change is _Change.COPIED
            for address in value.members:
                if is_exact and address in transfer.targets:
                    yield _Origin.FITTING
                elif address in self._program.text:
                    yield _Origin.STRAY
        elif writer.unit is Unit.SALU:
            change = _Change.OFFSET if mnemonic.startswith(_ADDITIONS) else _Change.MASKED
            for number in registers.numbers(writer.reads & registers.ALL_SCALARS):
                yield trail._replace(place=(number, None), change=max(change, trail.change))
        else:
            yield _opaque(trail)


def _opaque(trail: _Trail) -> _Origin:
    """For a value from memory, a vector register or the launch, which may be any whole pointer."""
    return _Origin.UNFITTING if trail.change is _Change.OFFSET else _Origin.FITTING


def _source(trail: _Trail, operand: Operand, dword: int = 0) -> _Trail | _Origin:
    if operand.file is not File.SGPR:
        return _opaque(trail)
    return trail._replace(place=(operand.number + dword, None))


def _at_end(block: Block, trail: _Trail) -> _Trail:
    return trail._replace(block=block.index, position=len(block.body.sizes))


def _link(call: Block) -> _Place:
    return call.body.instructions[-1]["sdst"].number, None


def _lane_written(instruction: Instruction) -> int | None:
    if instruction.mnemonic != "v_writelane_b32" or instruction["src1"].file is not File.CONSTANT:
        return None
    return instruction["src1"].value

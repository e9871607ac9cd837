"""Finds the registers that a load has yet to fill, by the rules of `vmcnt` and `lgkmcnt`."""

from __future__ import annotations

import operator
from bisect import bisect_left
from functools import cache, reduce
from itertools import zip_longest
from typing import NamedTuple

from cdna.flow.graph import Block, Body, Graph
from cdna.flow.modes import Modes, VectorMode
from cdna.flow.solver import forward
from cdna.flow.text import Text
from cdna.isa import Instruction, Unit, Wait, access_of, wait_of
from cdna.isa.memory import Queue, queue_of
from cdna.isa.waitcnt import IN_ORDER, LGKMCNT_MAX, VMCNT_MAX, WaitRule

# Entry N holds the registers of accesses that at least N others have followed. The last is not empty.
_InOrder = tuple[int, ...]


_VECTOR, _DS, _VMCNT_ZERO = Queue.VECTOR, Queue.DS, WaitRule.VMCNT_ZERO.queues


class CounterEvent(NamedTuple):
    """A wait, or an access on a queue."""

    wait: Wait | None
    queue: Queue | None
    filled: int


class Pending(NamedTuple):
    """What may be outstanding at one place, over all the paths that lead there: a field for each WaitRule."""

    registers: int = 0  # the union of all below
    vector: _InOrder = ()
    lds: _InOrder = ()
    until_vmcnt_0: int = 0
    until_lgkmcnt_0: int = 0

    def held_by(self, rule: WaitRule) -> int:
        """The registers whose loads have yet to meet a rule."""
        if rule.capacity:
            return _union(self.vector if rule is WaitRule.VMCNT_IN_ORDER else self.lds)
        return self.until_vmcnt_0 if rule is WaitRule.VMCNT_ZERO else self.until_lgkmcnt_0

    def conflicts(self, instruction: Instruction) -> int:
        """The registers that an instruction here reads or overwrites before their load is waited for."""
        touched = (instruction.reads | instruction.writes) & self.registers
        if not touched:
            return 0
        access = access_of(instruction)
        if access is None or access.queue not in IN_ORDER:
            return touched
        # A later load on the same in-order counter lands later, so it may have the same destination.
        others = _union(self.lds if access.queue is Queue.VECTOR else self.vector)
        return touched & (_sources(instruction) | others | self.until_vmcnt_0 | self.until_lgkmcnt_0)

    def after(self, instruction: Instruction) -> Pending:
        event = counter_event(instruction)
        return self if event is None else self.counted(event, False)

    def counted(self, event: CounterEvent, skippable: bool) -> Pending:
        union, vector, lds, until_vmcnt_0, until_lgkmcnt_0 = self
        wait, queue, filled = event
        if not union and not filled:
            return self
        if wait is not None:
            return _pending(
                _trimmed(vector[: wait.vmcnt]),
                _trimmed(lds[: wait.lgkmcnt]),
                until_vmcnt_0 if wait.vmcnt else 0,
                until_lgkmcnt_0 if wait.lgkmcnt else 0,
            )
        if queue is _VECTOR:
            vector = _issue(vector, filled, skippable)
        elif queue is _DS:
            lds = _issue(lds, filled, skippable)
        else:
            until_lgkmcnt_0 |= filled
            if queue in _VMCNT_ZERO:
                until_vmcnt_0 |= filled
        if len(vector) > VMCNT_MAX or len(lds) > LGKMCNT_MAX:
            # A full counter holds up the next access until the oldest is complete.
            vector, lds = _trimmed(vector[:VMCNT_MAX]), _trimmed(lds[:LGKMCNT_MAX])
            return _pending(vector, lds, until_vmcnt_0, until_lgkmcnt_0)
        return Pending(union | filled, vector, lds, until_vmcnt_0, until_lgkmcnt_0)

    def join(self, other: Pending) -> Pending:
        if not other.registers or self == other:
            return self
        if not self.registers:
            return other
        return Pending(
            self.registers | other.registers,
            _joined(self.vector, other.vector),
            _joined(self.lds, other.lds),
            self.until_vmcnt_0 | other.until_vmcnt_0,
            self.until_lgkmcnt_0 | other.until_lgkmcnt_0,
        )


_NOTHING = Pending()
# Of a body: the positions of its events, and those.
_Events = tuple[tuple[int, ...], tuple[CounterEvent, ...]]


class _Summary(NamedTuple):
    """What a body does to one state."""

    end: Pending
    positions: tuple[int, ...]  # of the instructions that may change the state
    registers: tuple[int, ...]  # at the start, and after each of those


class Outstanding:
    def __init__(self, graph: Graph, text: Text, modes: Modes) -> None:
        self._graph = graph
        self._modes = modes
        self._events: dict[Body, _Events] = text.cache("counted events")
        self._summaries: dict[tuple[Body, Pending, VectorMode], _Summary] = text.cache(
            "outstanding summaries"
        )
        self._walks: dict[tuple[Body, Pending, VectorMode], list[Pending]] = text.cache("outstanding")
        self._latest: dict[int, _Summary] = {}  # by block; at the fixed point, those for `_starts`
        self._starts = forward(graph.blocks, graph.entries, _NOTHING, self._through, Pending.join)

    def before(self, block: Block) -> list[Pending]:
        """The state before each instruction of a block, and at its end. The list is shared: only read it."""
        pending = self._starts[block.index]
        key = block.body, pending, self._modes.starts[block.index]
        states = self._walks.get(key)
        if states is None:
            states = self._walks[key] = []
            for position, following in zip(
                self._events[block.body][0], self._walk(block, pending), strict=True
            ):
                states += [pending] * (position + 1 - len(states))
                pending = following
            states += [pending] * (len(block.body.offsets) + 1 - len(states))
        return states

    def registers(self, block: Block, position: int) -> int:
        """`before(block)[position].registers`, at a fraction of the cost."""
        summary = self._latest.get(block.index)
        if summary is None:
            return self._starts[block.index].registers
        return summary.registers[bisect_left(summary.positions, position)]

    def _through(self, block: Block, pending: Pending) -> Pending:
        body = block.body
        events = self._events.get(body)
        if events is None:
            found = [(at, event) for at in body.stops if (event := counter_event(body.instructions[at]))]
            events = self._events[body] = tuple([at for at, _ in found]), tuple([each for _, each in found])
        positions, _ = events
        if not positions:
            return pending
        key = body, pending, self._modes.starts[block.index]
        summary = self._summaries.get(key)
        if summary is None:
            states = self._walk(block, pending)
            registers = (pending.registers, *[state.registers for state in states])
            summary = self._summaries[key] = _Summary(states[-1], positions, registers)
        self._latest[block.index] = summary
        return summary.end

    def _walk(self, block: Block, pending: Pending) -> list[Pending]:
        """The state after each event."""
        modes = self._modes.before(block) if self._modes.any else None
        return [
            pending := pending.counted(event, modes is not None and VectorMode.VSKIP in modes[position])
            for position, event in zip(*self._events[block.body], strict=True)
        ]


@cache
def counter_event(instruction: Instruction) -> CounterEvent | None:
    if instruction.unit is Unit.VALU:
        return None
    wait, queue = wait_of(instruction), queue_of(instruction)
    return None if wait is None and queue is None else CounterEvent(wait, queue, instruction.writes)


def _issue(queue: _InOrder, filled: int, skippable: bool) -> _InOrder:
    if skippable and queue:
        # What may be skipped may not count, so it ages no earlier access.
        return (queue[0] | filled, *queue[1:])
    return (filled, *queue) if filled or queue else ()


def _joined(first: _InOrder, second: _InOrder) -> _InOrder:
    """A register stays only in its lowest entry, which alone decides what wait covers it.

    Otherwise each conditional access would lengthen the queue, and a loop would take 63 rounds to settle.
    """
    if not first or not second or first == second:
        return first or second
    joined, seen = [], 0
    for one, other in zip_longest(first, second, fillvalue=0):
        both = one if one is other or not other else one | other
        if repeated := both & seen:
            both ^= repeated
        seen |= both
        joined.append(one if both == one else both)
    while not joined[-1]:
        joined.pop()
    return tuple(joined)


def _trimmed(queue: _InOrder) -> _InOrder:
    while queue and not queue[-1]:
        queue = queue[:-1]
    return queue


def _union(queue: _InOrder) -> int:
    return reduce(operator.or_, queue, 0)


def _pending(vector: _InOrder, lds: _InOrder, until_vmcnt_0: int, until_lgkmcnt_0: int) -> Pending:
    union = _union(vector + lds) | until_vmcnt_0 | until_lgkmcnt_0
    return Pending(union, vector, lds, until_vmcnt_0, until_lgkmcnt_0) if union else _NOTHING


@cache
def _sources(instruction: Instruction) -> int:
    """What a memory instruction reads when it is issued; a d16 load merges only when it lands."""
    named = [operand.mask for operand in instruction.operands if operand.role != "vdst"]
    return reduce(operator.or_, named, instruction.reads & ~instruction.partial)

"""The fixed point of a forward data-flow problem."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from cdna.flow.graph import Block

State = TypeVar("State")


def forward(
    blocks: Sequence[Block],
    entries: Iterable[int],
    initial: State,
    transfer: Callable[[Block, State], State],
    join: Callable[[State, State], State],
) -> list[State]:
    """The state at the start of each block. `join` must reach its top in a finite number of steps."""
    states = [initial] * len(blocks)
    stale = bytearray(len(blocks))
    for entry in entries:
        stale[entry] = 1
    reached = stale.copy()
    index = stale.find(1)
    while index >= 0:
        stale[index] = 0
        block = blocks[index]
        state = transfer(block, states[index])
        for successor in block.successors:
            if reached[successor]:
                known = states[successor]
                if known is state or (joined := join(known, state)) == known:
                    continue
                states[successor] = joined
            else:
                reached[successor] = 1
                states[successor] = state
            stale[successor] = 1
            if successor < index:
                index = successor
        index = stale.find(1, index)  # always the lowest, so that a loop settles before what follows it
    return states

"""Recognizes a grid barrier before which every workgroup invalidates its caches, as in `grid.sync()`.

Once all have arrived, no cache holds a stale line, so no invalidation is needed after the wait. That holds
only if none of them fills a line again before it has seen the last arrival, which is known at the end of
the dispatch. So an access that relies on it is a provisional conflict, and `model.py` decides.
"""

from cdna import native
from cdna.events import Effect, Part, Queue
from cdna.native import Ptr, boolean, function, inline, u32, u64
from engines.memory_model import AccessTrait
from engines.ordering import rule
from engines.ordering.state import LINES_KEPT, AccessRecord, Arrival, Lines, ModelState, WorkgroupState
from engines.ordering.vector_clock import leaf_of, node, waves_of

_LINE_BITS = 7
_MANY_LINES = 0


def _bit(round_: u32) -> u64:
    return u64(1) << round_ % 64


@inline
def _holds(lines: Lines, line: u64) -> boolean:
    for index in range(lines.count):  # noqa: SIM110 (native code has no generators)
        if lines.numbers[index] == line:
            return True
    return False


@inline
def _add(lines: Lines, line: u64) -> boolean:
    """False if the set is full."""
    if not _holds(lines, line):
        if lines.count == LINES_KEPT:
            return False
        lines.numbers[lines.count] = line
        lines.count += 1
    return True


@inline
def _has_seen(state: ModelState, clock: u32, arrival: Arrival) -> boolean:
    leaf = leaf_of(state, clock, arrival.workgroup)
    return leaf != 0 and waves_of(node(state, leaf))[arrival.wave].issued >= arrival.op


@inline
def _withdraw(state: ModelState, group: WorkgroupState) -> None:
    if group.arrival.op:
        group.arrival.op = 0
        state.grid.arrived -= 1


@function
def pass_barrier(state: ModelState) -> boolean:
    """Whether the wave has seen every workgroup arrive at the latest barrier."""
    grid, wave, group = state.grid, state.wave[0], state.group[0]
    if wave.grid_round != grid.round:
        if not _has_seen(state, wave.observed, grid.last[u32(grid.last[0].workgroup == group.index)]):
            return False
        wave.grid_round, wave.grid_clock, group.grid_round = grid.round, grid.clock, grid.round
    return True


@inline
def leave(state: ModelState, group: WorkgroupState) -> None:
    """A workgroup ends. One that did not wait shows that the counter is no barrier."""
    _withdraw(state, group)
    if group.grid_round != state.grid.round:
        state.grid.skipped |= _bit(state.grid.round)


@inline
def invalidate(state: ModelState) -> None:
    """`buffer_inv sc1` also serves the waves whose accesses are ordered before it, if they share the L1."""
    group, me = state.group[0], rule.wave_of(state.now)
    for index in range(group.size):
        wave = group.waves[index]
        covered = index == me or (not state.tgsplit and wave.last_fill <= state.wave[0].clock[index].issued)
        if covered and (not wave.invalidation.op or wave.lines.count):
            wave.invalidation.wave, wave.invalidation.op, wave.lines.count = me, state.now.op, 0


@function
def _fill(state: ModelState, line: u64) -> None:
    """The barrier's own code reads a few words after it has invalidated. Only their lines may be stale."""
    wave = state.wave[0]
    wave.last_fill = state.now.op
    if wave.invalidation.op and (line == _MANY_LINES or not _add(wave.lines, line)):
        wave.invalidation.op = 0
        _withdraw(state, state.group[0])
    if not pass_barrier(state) and not _holds(state.grid.lines, line):
        state.grid.skipped |= _bit(state.grid.round)


@function
def _arrive(state: ModelState) -> None:
    grid, group = state.grid, state.group[0]
    for index in range(group.size):
        invalidation = group.waves[index].invalidation
        if not 0 < invalidation.op <= state.wave[0].clock[invalidation.wave].issued:
            return
    if not group.arrival.op:
        arrival = group.arrival
        arrival.workgroup, arrival.wave, arrival.op = group.index, rule.wave_of(state.now), state.now.op
        grid.arrived += 1
    if grid.arrived == state.workgroups and _all_counted(state):
        _open(state)


@inline
def _all_counted(state: ModelState) -> boolean:
    """Whether the counter that was just updated holds every arrival. It gathers their lines too."""
    lines, group = state.grid.next_lines, state.live
    lines.count = 0
    while group:
        if not _has_seen(state, state.updated, group[0].arrival):
            return False
        for index in range(group[0].size):
            own = group[0].waves[index].lines
            for position in range(own.count):
                if not _add(lines, own.numbers[position]):
                    return False
        group = group[0].following
    return True


@inline
def _open(state: ModelState) -> None:
    grid = state.grid
    grid.round, grid.arrived, grid.clock, grid.lines = grid.round + 1, 0, state.updated, grid.next_lines
    group: Ptr[WorkgroupState] = state.live
    while group:
        grid.last[u32(group[0].index != state.now.workgroup)] = group[0].arrival
        group[0].arrival.op = 0
        for index in range(group[0].size):
            group[0].waves[index].invalidation.op = 0
        group = group[0].following


@inline
def before_access(state: ModelState, part: Part, addresses: native.Vector, traits: u32) -> None:
    """For global memory. The scalar cache is not invalidated, so it has no part in this."""
    if not traits & AccessTrait.COHERENT and rule.queue_of(state.now) != Queue.SCALAR:
        line = addresses[native.trailing_zeros(part.lanes)] >> _LINE_BITS
        elsewhere = native.pack(addresses + u64(part.width - 1) >> _LINE_BITS != line)
        elsewhere |= native.pack(addresses >> _LINE_BITS != line)
        one_line = part.effect == Effect.LOAD and not elsewhere & part.lanes
        _fill(state, line if one_line else u64(_MANY_LINES))


@inline
def after_access(state: ModelState, traits: u32) -> None:
    if traits & AccessTrait.UPDATES and state.workgroups > 1:
        _arrive(state)


@function
def makes_fresh(state: ModelState, earlier: AccessRecord, address: u64) -> boolean:
    """Whether the wave has passed a barrier before which `earlier` was released."""
    wave = state.wave[0]
    if rule.queue_of(state.now) == Queue.SCALAR or _holds(state.grid.lines, address >> _LINE_BITS):
        return False
    if earlier.workgroup == state.now.workgroup or not rule.published(state, earlier, wave.grid_clock):
        return False
    state.grid.relied_on |= _bit(wave.grid_round)
    return True

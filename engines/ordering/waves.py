"""Updates a wave's vector clocks for waits, fences, barriers and flags."""

from cdna import native
from cdna.events import Queue, Scope
from cdna.isa.waitcnt import IN_ORDER
from cdna.native import Ptr, Vector, boolean, function, inline, u32, u64
from engines.ordering import grid, lds_log
from engines.ordering.state import (
    ENDED_PUBLISHED,
    ENDED_SILENT,
    InstructionQueue,
    Loss,
    ModelState,
    Progress,
    WaveState,
    WorkgroupState,
)
from engines.ordering.vector_clock import (
    UNION,
    evaluate,
    join,
    lane_of,
    lanes_of,
    later,
    leaf_of,
    may_add_to,
    new_node,
    node,
    signals_before,
    union,
    waves_of,
)


def own(state: ModelState) -> Progress:
    """The progress of the wave whose event is being checked."""
    return state.wave[0].clock[state.now.wave_and_queue >> 2]


def _private_lanes(state: ModelState) -> Vector:
    """In tgsplit mode waves have different caches, so one wave's invalidation does nothing for another."""
    return (native.iota(u32, 16) >= lane_of("in_scalar_cache")) & state.tgsplit


@function
def open_group(state: ModelState, index: u32, size: u32) -> Ptr[WorkgroupState]:
    waves_bytes = u64(size) * native.sizeof(WaveState)
    head = native.sizeof(WorkgroupState) + waves_bytes
    made: Ptr[WorkgroupState] = native.external(
        "malloc", Ptr[WorkgroupState], head + u64(state.lds_cells) * 8
    )
    if not made:
        state.losses |= Loss.MEMORY
        return made
    native.fill(made, 0, head)
    group = made[0]
    group.index, group.size = index, size
    group.waves = native.pointer(WaveState, made + 1)
    group.cells = native.pointer(u32, group.waves + size)
    group.following = state.live
    if state.live:
        state.live[0].previous = made
    state.live = made
    state.groups[index] = native.address(made)
    return made


@function
def close_group(state: ModelState, group: WorkgroupState) -> None:
    if group.previous:
        group.previous[0].following = group.following
    else:
        state.live = group.following
    if group.following:
        group.following[0].previous = group.previous
    state.groups[group.index] = ENDED_PUBLISHED if group.published else ENDED_SILENT
    lds_log.give_back(state, group)
    native.external("free", None, group)


@function
def snapshot(state: ModelState) -> u32:
    """The wave's workgroup clock as a map of one leaf."""
    group = state.group[0]
    index = new_node(state, group.index, u32(0), group.size, u32(0))
    if index:
        private = _private_lanes(state)
        for wave in range(group.size):
            progress = native.select(private, 0, lanes_of(state.wave[0].clock[wave]))
            native.store(waves_of(node(state, index)) + wave, progress)
    return index


@inline
def publication(state: ModelState, is_ds: boolean) -> u32:
    """All that a reader of the flag write being checked will learn, that write included.

    LDS performs a wave's `ds_*` instructions in order, so one that writes a flag needs no wait before it.
    """
    index = snapshot(state)
    if index:
        node(state, index).right = state.now.site
        mine = waves_of(node(state, index))[state.now.wave_and_queue >> 2]
        mine.signals = signals_before(mine.signals, state.now.op - mine.signal) | 1
        mine.signal, mine.site = state.now.op, state.now.site
        if is_ds:
            mine.done[Queue.DS] = state.now.op
    return join(state, evaluate(state, state.wave[0].observed), index)


@inline
def _acquired_by(acquires: InstructionQueue, op: u32) -> u32:
    """What a wave had acquired by one of its instructions; if that is long ago, the earliest it recalls."""
    position = acquires.issued
    while position != acquires.retired and acquires.ring[(position - 1) % 64].op > op:
        position -= 1
    if position == acquires.retired:
        return acquires.ring[position % 64].incoming if position else 0
    return acquires.ring[(position - 1) % 64].incoming


@inline
def _record_acquire(state: ModelState, acquires: InstructionQueue) -> None:
    if acquires.issued and acquires.ring[(acquires.issued - 1) % 64].incoming == state.wave[0].observed:
        return  # as after a failed poll
    newest = acquires.ring[acquires.issued % 64]
    newest.op, newest.incoming = state.now.op, state.wave[0].observed
    acquires.issued += 1
    acquires.retired = max(acquires.issued, 64) - 64


@function
def _join_own_group(state: ModelState, clock: u32) -> None:
    wave, group, top = state.wave[0], state.group[0], node(state, clock)
    if top.bit == UNION:
        _join_own_group(state, top.left)
        _join_own_group(state, top.right)
        return
    leaf = leaf_of(state, clock, group.index)
    if leaf:
        for other in range(group.size):
            news = lanes_of(waves_of(node(state, leaf))[other])
            native.store(wave.clock + other, later(lanes_of(wave.clock[other]), news))
            known, peer = wave.clock[other].issued, group.waves[other]
            wave.acquired = union(state, wave.acquired, _acquired_by(peer.acquires, known))
            if not state.tgsplit:
                scalars = _acquired_by(peer.scalar_acquires, known)
                wave.acquired_for_scalars = union(state, wave.acquired_for_scalars, scalars)


@function
def _observe(state: ModelState, clock: u32) -> None:
    wave = state.wave[0]
    if clock != wave.last_joined:  # as after a failed poll
        wave.last_joined = clock
        _join_own_group(state, clock)
        wave.observed = union(state, wave.observed, clock)


@inline
def _retire(state: ModelState, counter: InstructionQueue, queue: Queue, leave: u32) -> None:
    if counter.issued - counter.retired > leave and state.nodes.used == 1:  # none brings a clock
        counter.retired = counter.issued - leave - 1
    while counter.issued - counter.retired > leave:
        oldest = counter.ring[counter.retired % 64]
        counter.retired += 1
        own(state).done[queue] = oldest.op
        if queue == Queue.VECTOR and state.tgsplit:
            own(state).done[Queue.FLAT] = oldest.op
        if oldest.incoming:
            _observe(state, oldest.incoming)


@inline
def enqueue(state: ModelState, counter: InstructionQueue, queue: Queue, op: u32, incoming: u32) -> None:
    newest = counter.ring[counter.issued % 64]
    newest.op, newest.incoming = op, incoming
    counter.issued += 1
    _retire(state, counter, queue, IN_ORDER[queue].capacity)


@inline
def issue(state: ModelState, queue: u32) -> None:
    """Makes the instruction outstanding. The wave gains `state.incoming` when it completes.

    In tgsplit mode there is no LDS, so a FLAT access is one more vector access.
    """
    wave = state.wave[0]
    if queue == Queue.DS:
        enqueue(state, wave.ds, Queue.DS, state.now.op, state.incoming)
    elif queue == Queue.VECTOR or (queue == Queue.FLAT and state.tgsplit):
        enqueue(state, wave.vector, Queue.VECTOR, state.now.op, state.incoming)
    elif state.incoming:
        if queue == Queue.SCALAR:
            wave.scalar_incoming = union(state, wave.scalar_incoming, state.incoming)
        else:
            wave.flat.op, wave.flat.incoming = state.now.op, union(state, wave.flat.incoming, state.incoming)


@function
def wait(state: ModelState, vmcnt: u32, lgkmcnt: u32) -> None:
    wave, mine = state.wave[0], own(state)
    for queue, rule in IN_ORDER.items():
        _retire(state, getattr(wave, queue.name.lower()), queue, rule.count(vmcnt, lgkmcnt))
    if vmcnt == 0:
        wave.vector_drained = mine.issued
    if lgkmcnt == 0:
        mine.done[Queue.SCALAR] = mine.issued
        if wave.scalar_incoming:
            _observe(state, wave.scalar_incoming)
            wave.scalar_incoming = 0
    if not state.tgsplit:
        mine.done[Queue.FLAT] = min(wave.vector_drained, mine.done[Queue.SCALAR])
    if wave.flat.incoming and wave.flat.op <= mine.done[Queue.FLAT]:
        _observe(state, wave.flat.incoming)
        wave.flat.incoming = 0


@inline
def write_back(state: ModelState, scope: u32) -> None:
    """buffer_wbl2 covers all that is ordered before it in the workgroup, once it is complete."""
    for other in range(state.group[0].size):
        progress = state.wave[0].clock[other]
        if scope & Scope.SC1:
            progress.flush_issued = progress.issued
        else:
            progress.flushed_narrowly = progress.issued
    if scope & Scope.SC1:
        state.incoming = snapshot(state)
    if state.incoming:
        for other in range(state.group[0].size):
            progress = waves_of(node(state, state.incoming))[other]
            progress.flushed = progress.issued
            if state.tgsplit and other != state.now.wave_and_queue >> 2:
                progress.flushed = progress.done[Queue.VECTOR]


@inline
def write_back_scalars(state: ModelState) -> None:
    state.incoming = snapshot(state)
    if state.incoming:
        for other in range(state.group[0].size):
            progress = waves_of(node(state, state.incoming))[other]
            progress.scalar_flushed = progress.issued


@inline
def _note_invalidation(state: ModelState, cache: str) -> None:
    for other in range(state.group[0].size):
        progress = state.wave[0].clock[other]
        for queue in (Queue.VECTOR, Queue.FLAT):
            getattr(progress, cache)[queue - Queue.VECTOR] = max(progress.done[queue], progress.flushed)


@inline
def invalidate(state: ModelState, scope: u32) -> None:
    wave = state.wave[0]
    if scope & Scope.SC1:
        wave.acquired = wave.observed
        _record_acquire(state, wave.acquires)
        grid.invalidate(state)
    if scope:
        wave.acquired_for_l1 = wave.observed
        _note_invalidation(state, "in_l1")


@inline
def invalidate_scalars(state: ModelState) -> None:
    state.wave[0].acquired_for_scalars = state.wave[0].observed
    _record_acquire(state, state.wave[0].scalar_acquires)
    _note_invalidation(state, "in_scalar_cache")


@inline
def _share(state: ModelState, group: WorkgroupState, field: str) -> None:
    joined = u32(0)
    for index in range(group.size):
        known = getattr(group.waves[index], field)
        if known != joined:
            joined = union(state, joined, known)
    for index in range(group.size):
        setattr(group.waves[index], field, joined)


@function
def _leave_barrier(state: ModelState, group: WorkgroupState) -> None:
    """Every wave learns what any knew, ended ones too: the barrier could not open before they ended."""
    private = _private_lanes(state)
    for member in range(group.size):
        joined = lanes_of(group.waves[member].clock[member])
        for index in range(group.size):
            known = lanes_of(group.waves[index].clock[member])
            if index != member and (not state.shortcuts or may_add_to(known, joined)):
                joined = later(joined, known)
        native.store(group.settled + member, joined)
        for index in range(group.size):
            entry = group.waves[index].clock[member]
            native.store(entry, native.select(private, lanes_of(entry), joined))
    for field in ("observed", "acquired"):
        _share(state, group, field)
    if not state.tgsplit:
        for field in ("acquired_for_l1", "acquired_for_scalars"):
            _share(state, group, field)
    lds_log.settle(state, group)
    group.arrived = 0


@inline
def arrive(state: ModelState) -> None:
    group = state.group[0]
    own(state).site = state.now.site
    group.arrived += 1
    if group.arrived + group.ended >= group.size:
        _leave_barrier(state, group)


@inline
def end(state: ModelState) -> None:
    """s_endpgm waits for all that is outstanding."""
    group = state.group[0]
    wait(state, 0, 0)
    grid.pass_barrier(state)
    state.wave[0].ended = True
    group.ended += 1
    if group.ended == group.size:
        grid.leave(state, group)
        close_group(state, group)
    elif group.arrived + group.ended >= group.size:
        _leave_barrier(state, group)

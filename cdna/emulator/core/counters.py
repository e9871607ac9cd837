"""Keeps memory instructions in queues from their issue until the wait that completes them."""

from cdna import native
from cdna.emulator.core import sets
from cdna.emulator.core.lanes import write_lanes
from cdna.emulator.core.layout import RING, IssuedAccess, ResidentWave, Step
from cdna.emulator.core.lds import direct_load_offsets
from cdna.emulator.state import ALL_LANES, Row, active_lanes, write_row
from cdna.events import Queue
from cdna.isa.registers import M0
from cdna.isa.waitcnt import IN_ORDER, LGKMCNT_MAX, VMCNT_MAX
from cdna.native import Ptr, function, inline, u32, u64

_QUEUES = len(Queue)


def direct_load_base(slot: ResidentWave, step: Step) -> u32:
    return (slot.wave.scalars[M0] & 0x3FFFF) + u32(step.offset)


@inline
def wait_if_full(slot: ResidentWave, step: Step) -> None:
    """A counter that is full holds the wave until its oldest instruction is complete."""
    ring = slot.rings[step.queue]
    capacity = u64(LGKMCNT_MAX) if step.queue == Queue.DS else u64(VMCNT_MAX)
    if ring.tail - ring.head >= capacity:
        _complete(slot, step.queue, ring.head + 1)
    if native.unlikely(step.queue == Queue.FLAT):
        _keep_latest(slot, Queue.SCALAR, VMCNT_MAX - 1)


@inline
def issue(slot: ResidentWave, step: Step) -> None:
    """Counts an instruction whose handler has just run."""
    lanes = u64(ALL_LANES) if step.scalar else active_lanes(slot.wave)
    if step.to_lds:
        lanes = slot.thread.lds_lanes
    elif not step.results:
        lanes = u64(0)
    elif lanes:
        slot.overlapped |= u32(sets.overlap(slot.pending, step.writes))
        sets.include(slot.pending, step.writes)
    if native.unlikely(step.queue == Queue.FLAT):
        in_lds = lanes & slot.thread.lds_lanes
        lanes &= ~in_lds
        slot.overlapped = 1
        _push(slot, step, Queue.SCALAR, in_lds)
    _push(slot, step, step.queue, lanes)


@inline
def _push(slot: ResidentWave, step: Step, queue: u32, lanes: u64) -> None:
    ring = slot.rings[queue]
    place = ring.tail % RING
    ring.tail += 1
    entry = ring.entries[place]
    entry.step, entry.lanes, entry.issued = step, lanes, slot.executed
    if native.unlikely(slot.thread.dispatch.hostile):
        entry.lds_base = direct_load_base(slot, step)
        copy_results(slot, step, slot.staged[queue][place])


@function
def copy_results(slot: ResidentWave, step: Step, rows: Ptr[Row]) -> None:
    if step.scalar:
        native.copy(rows, slot.wave.scalars + step.op.sdst, 4 * step.results)
    else:
        source = slot.thread.loaded + 0 if step.to_lds else slot.wave.rows + step.op.vdst
        for row in range(step.results):
            rows[row] = source[row]


@function
def put_results(slot: ResidentWave, step: Step, rows: Ptr[Row], lanes: u64) -> None:
    if step.scalar:
        native.copy(slot.wave.scalars + step.op.sdst, rows, 4 * step.results)
    else:
        for row in range(step.results):
            write_row(slot.wave, step.op.vdst + row, rows[row], lanes)


@function
def _land(slot: ResidentWave, entry: IssuedAccess, rows: Ptr[Row]) -> None:
    if entry.step.to_lds:
        span = slot.thread.span
        span.offsets = direct_load_offsets(entry.step, entry.lds_base)
        span.lanes, span.width, span.row = entry.lanes, 4 * entry.step.results, 0
        write_lanes(slot.group.lds, span, rows)
    else:
        put_results(slot, entry.step, rows, entry.lanes)


@function
def _land_all(slot: ResidentWave, queue: u32, end: u64) -> None:
    for position in range(slot.rings[queue].head, end):
        entry = slot.rings[queue].entries[position % RING]
        if entry.lanes:
            _land(slot, entry, slot.staged[queue][position % RING])


@function
def _complete(slot: ResidentWave, queue: u32, end: u64) -> None:
    """Completes the instructions of a queue that come before position `end`."""
    ring = slot.rings[queue]
    if native.unlikely(slot.thread.dispatch.hostile):
        _land_all(slot, queue, end)
    rows, scalars = slot.pending.rows, slot.pending.scalars
    for position in range(ring.head, end):
        entry = ring.entries[position % RING]
        if entry.lanes:
            rows, scalars = rows & ~entry.step.writes.rows, scalars & ~entry.step.writes.scalars
    slot.pending.rows, slot.pending.scalars, ring.head = rows, scalars, end
    if native.unlikely(slot.overlapped):
        _recount(slot)


@function
def _recount(slot: ResidentWave) -> None:
    sets.clear(slot.pending)
    slot.overlapped = 0
    for queue in range(_QUEUES):
        ring = slot.rings[queue]
        for position in range(ring.head, ring.tail):
            entry = ring.entries[position % RING]
            if entry.lanes:
                slot.overlapped |= u32(sets.overlap(slot.pending, entry.step.writes))
                sets.include(slot.pending, entry.step.writes)


@inline
def _keep_latest(slot: ResidentWave, queue: u32, count: u32) -> None:
    ring = slot.rings[queue]
    if ring.tail - ring.head > count:
        _complete(slot, queue, ring.tail - count)


@inline
def wait(slot: ResidentWave, vmcnt: u32, lgkmcnt: u32) -> None:
    for queue, rule in IN_ORDER.items():
        _keep_latest(slot, queue, rule.count(vmcnt, lgkmcnt))
    if lgkmcnt == 0:
        _keep_latest(slot, Queue.SCALAR, 0)
    flat = slot.rings[Queue.FLAT]
    if native.unlikely(flat.head != flat.tail):
        if vmcnt == 0:
            slot.flat_vector_tail = flat.tail
        if lgkmcnt == 0:
            slot.flat_scalar_tail = flat.tail
        _complete(slot, Queue.FLAT, max(flat.head, min(slot.flat_vector_tail, slot.flat_scalar_tail)))

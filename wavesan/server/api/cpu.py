"""The CPU's own accesses to guarded pages, which our library reports as if they were calls."""

from dataclasses import replace
from mmap import PAGESIZE

from engines.streams import Touch, Use
from wavesan.server.call import Call, Handlers
from wavesan.server.host_code import describe_access
from wavesan.server.page_guard import OPEN
from wavesan.server.waits import Waiter

serves = Handlers()

_SIGNAL_FRAMES = 2  # the signal's return, and the place that it interrupted


@serves("cpu access")
def access(call: Call, address: int, writes: int, instruction: int, count: int) -> int:
    """A store is reported before it is made, and a load after. Gives the page's protection from then on."""
    process, scheduler = call.process, call.process.scheduler
    place = process.memory.buffers.place(address)
    buffer, offset = place.buffer, place.offset
    if buffer is None or not buffer.guarded:
        return OPEN
    seen = describe_access(process.instruction_at(instruction))
    # An access that crosses into a page faults at the page's start, wherever it began.
    size = seen.size * count if seen.repeats else seen.size if address % PAGESIZE else 1
    name, use = ("a CPU write", Use.WRITE) if writes else ("a CPU read", Use.READ)
    frames = instruction + 1, *call.origin.frames[_SIGNAL_FRAMES:]
    origin = replace(call.origin, name=name, frames=frames)
    polls = not writes and call.thread.last_access[:2] == (instruction, address)
    if not polls or call.thread.last_access[2] != scheduler.steps:
        touch = Touch(
            buffer.name, Use.ATOMIC if seen.is_atomic else use, ((offset, min(offset + size, buffer.size)),)
        )
        scheduler.on_host(name, [touch], origin, is_flag=not seen.repeats)
    call.thread.last_access = instruction, address, scheduler.steps
    if seen.repeats:
        process.guard.open(buffer, offset, offset + size)
    elif polls and scheduler.pending:
        process.waits.poll(call.caller, Waiter(origin, []))
    else:
        process.guard.count_fault(buffer, offset, scheduler.is_polled)
    return protection(call, address)


@serves("cpu stored")
def protection(call: Call, address: int) -> int:
    """The store has been made, so a kernel that waits for it can go on."""
    process = call.process
    process.settle()
    place = process.memory.buffers.place(address)
    return process.guard.protection(place.buffer, place.offset) if place.buffer else OPEN


@serves("cpu transfer")
def transfer(call: Call, address: int, writes: int, size: int) -> None:
    """A system call does not fault on a closed page but fails, so `read` and its like ask first."""
    process, place = call.process, call.process.memory.buffers.place(address)
    if size and place.buffer and place.buffer.guarded:
        end = min(place.offset + size, place.buffer.size)
        touch = Touch(place.buffer.name, Use.WRITE if writes else Use.READ, ((place.offset, end),))
        process.scheduler.on_host("a CPU write" if writes else "a CPU read", [touch], call.origin)
        process.settle()
        process.guard.open(place.buffer, place.offset, end)

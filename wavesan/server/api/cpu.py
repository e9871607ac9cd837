"""The CPU's own accesses to guarded pages, which our library reports as if they were calls."""

from dataclasses import replace
from mmap import PAGESIZE

from engines.streams import Touch, Use
from wavesan.server.call import Call, Handlers
from wavesan.server.host_code import describe_access
from wavesan.server.memory import Buffer
from wavesan.server.page_guard import OPEN
from wavesan.server.waits import Waiter

serves = Handlers()

_SIGNAL_FRAMES = 2  # the signal's return, and the place that it interrupted


def _guarded(call: Call, buffer: Buffer | None) -> Buffer | None:
    """The part of a buffer that the guard knows."""
    return buffer if buffer is None or buffer.guarded else call.process.memory.registered.pages.get(buffer)


@serves("cpu access")
def access(call: Call, address: int, writes: int, instruction: int, count: int) -> int:
    """A store is reported before it is made, and a load after. Gives the page's protection from then on."""
    process, scheduler = call.process, call.process.scheduler
    place = process.memory.buffers.place(address)
    buffer, offset = place.buffer, place.offset
    if buffer is None or not (pages := _guarded(call, buffer)):
        return OPEN
    seen = describe_access(process.instruction_at(instruction))
    # An access that crosses into a page faults at the page's start, wherever it began.
    size = seen.size * count if seen.repeats else seen.size if address % PAGESIZE else 1
    name, use = ("a CPU write", Use.WRITE) if writes else ("a CPU read", Use.READ)
    frames = instruction + 1, *call.origin.frames[_SIGNAL_FRAMES:]
    origin = replace(call.origin, name=name, frames=frames)
    polls = not writes and call.thread.last_access[:2] == (instruction, address)
    if (buffer.guarded or not writes) and (not polls or call.thread.last_access[2] != scheduler.steps):
        process.assume_flags()
        touch = Touch(
            buffer.name, Use.ATOMIC if seen.is_atomic else use, ((offset, min(offset + size, buffer.size)),)
        )
        scheduler.on_host(name, [touch], origin, is_flag=not seen.repeats)
    call.thread.last_access = instruction, address, scheduler.steps
    if seen.repeats:
        process.guard.open(pages, address - pages.host, address - pages.host + size)
    elif polls and scheduler.pending:
        process.waits.poll(call.caller, Waiter(origin, []))
    else:
        process.guard.count_fault(pages, address - pages.host, scheduler.is_polled)
    return protection(call, address)


@serves("cpu stored")
def protection(call: Call, address: int) -> int:
    """The store has been made, so a kernel that waits for it can go on."""
    process = call.process
    process.settle()
    pages = _guarded(call, process.memory.buffers.holding(address))
    return process.guard.protection(pages, address - pages.host) if pages else OPEN


@serves("cpu transfer")
def transfer(call: Call, address: int, writes: int, size: int) -> None:
    """A system call does not fault on a closed page but fails, so `read` and its like ask first."""
    process, buffers = call.process, call.process.memory.buffers
    for buffer in filter(None, [buffers.holding(address), *buffers.within(address + 1, address + size)]):
        if pages := _guarded(call, buffer):
            start, end = max(address, pages.host), min(address + size, pages.host + pages.size)
            if start < end and (buffer.guarded or not writes):
                process.assume_flags()
                span = start - buffer.host, end - buffer.host
                touch = Touch(buffer.name, Use.WRITE if writes else Use.READ, (span,))
                process.scheduler.on_host("a CPU write" if writes else "a CPU read", [touch], call.origin)
            if start < end:
                process.settle()
                process.guard.open(pages, start - pages.host, end - pages.host)

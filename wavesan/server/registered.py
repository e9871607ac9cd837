"""Lets the page guard see the CPU read registered memory that work has yet to deliver.

That memory is the program's own, so only its whole pages are closed, and only where work has written. The
CPU's stores are left to pinned.py, which also finds them in the other bytes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from mmap import PAGESIZE
from pathlib import Path

from cdna.device import Allocation
from engines.streams import Touch, Use
from engines.streams.ranges import overlaps
from wavesan.server.channel import WATCHED_RANGES, Channel, Gone
from wavesan.server.memory import Buffer, MemoryKind
from wavesan.server.page_guard import PageGuard
from wavesan.server.streams import StreamTask

_UNSEEN = (
    "The CPU could have read some registered memory too early without being seen: {}. wavesan sees such "
    "reads in all of the memory from hipHostMalloc."
)


class RegisteredGuard:
    def __init__(
        self,
        channel: Callable[[], Channel],
        guard: PageGuard[StreamTask],
        assume: Callable[[Touch], None],
        note: Callable[[str], None],
    ) -> None:
        self._channel, self._guard, self._assume, self._note = channel, guard, assume, note
        self.pages: dict[Buffer, Buffer] = {}  # the whole pages of each, as a buffer for the guard
        self._slots: dict[Buffer, int] = {}  # in the client's table
        self._written: dict[Touch, StreamTask] = {}  # since the CPU was last seen

    def add(self, buffer: Buffer) -> None:
        start, end = buffer.host + -buffer.host % PAGESIZE, (buffer.host + buffer.size) // PAGESIZE * PAGESIZE
        free = set(range(WATCHED_RANGES)) - set(self._slots.values())
        if start < end and free and _is_plain_memory(self._channel().pid, start, end):
            self._slots[buffer] = min(free)
            self._channel().watch(min(free), start, end - start)
            self.pages[buffer] = Buffer(buffer.kind, buffer.device, Allocation(start, end - start), start)
            self._guard.add(self.pages[buffer])

    def forget(self, buffer: Buffer) -> None:
        if pages := self.pages.pop(buffer, None):
            slot = self._slots.pop(buffer)
            with suppress(Gone):
                self._guard.lift(pages)
                self._channel().watch(slot, 0, 0)
            self._guard.forget(pages)

    def lift(self, address: int, size: int) -> None:
        """For the server's own use of these addresses."""
        for pages in self.pages.values():
            if address < pages.host + pages.size and pages.host < address + size:
                self._guard.lift(pages)

    def watch(self, task: StreamTask, touches: Mapping[Buffer, Iterable[Touch]]) -> None:
        for buffer in touches:
            for touch in touches[buffer] if buffer.kind is MemoryKind.REGISTERED else ():
                if touch.use is not Use.READ:
                    self._written[touch] = task
                    self._close(buffer, touch, task)

    def _close(self, buffer: Buffer, touch: Touch, task: StreamTask) -> None:
        pages = self.pages.get(buffer)
        start, size = (pages.host - buffer.host, pages.size) if pages else (0, 0)
        inside = tuple(
            (low - start, high - start) for low, high in overlaps(touch.ranges, [(start, start + size)])
        )
        if pages and inside:
            self._guard.watch(task.stream.name, task, {pages: [Touch("", Use.WRITE, inside)]})
        if touch.ranges[0][0] < start or touch.ranges[-1][1] > start + size:
            self._note(_UNSEEN.format("bytes that share a page with other data, or lie on the stack"))
        if task.queued:
            self._note(_UNSEEN.format("while the work that writes it was waiting for its turn"))

    def assume_flags(self) -> None:
        """The CPU may have read any flag in this memory unseen, and that may order its next access."""
        while self._written:
            touch, _ = self._written.popitem()
            self._assume(Touch(touch.buffer, Use.ATOMIC, touch.ranges))

    def prune(self, is_over: Callable[[StreamTask], bool]) -> None:
        self._written = {touch: task for touch, task in self._written.items() if not is_over(task)}


def _is_plain_memory(pid: int, start: int, end: int) -> bool:
    """Whether opening these pages again restores them. A fault on the stack could not be handled."""
    with suppress(OSError):
        for line in Path(f"/proc/{pid}/maps").read_bytes().splitlines():
            span, permissions = line.split()[:2]
            low, high = (int(each, 16) for each in span.split(b"-"))
            if low <= start < high and permissions.startswith(b"rw-") and not line.endswith(b"[stack]"):
                start = high
    return start >= end

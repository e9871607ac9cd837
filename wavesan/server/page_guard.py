"""Protects the pages of pinned and managed memory while work uses them, so that the CPU's accesses are seen.

An access that faults is reported by our library, made with the page open, and the page is closed again.
That is slow, so after a few faults a page stays open until more work runs.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from mmap import PAGESIZE, PROT_READ, PROT_WRITE
from typing import Generic, TypeVar

from engines.streams import Touch, Use
from engines.streams.ranges import joined, overlaps
from wavesan.server.memory import Buffer, MemoryKind

T = TypeVar("T")

OPEN, _CLOSED = PROT_READ | PROT_WRITE, 0
_FAULTS = 4  # for a page that work uses wholly or not at all
_EDGE_FAULTS = 2 * PAGESIZE  # for one that it uses in part, where any next access may be the one that races

Protections = tuple[tuple[int, int, int], ...]  # the start, end and protection of each run of pages


class PageGuard(Generic[T]):
    def __init__(self, protect: Callable[[int, int, int], None], unseen: Callable[[Touch], None]) -> None:
        """`protect` is mprotect in the program. `unseen` hears of bytes that it may have used unseen."""
        self._protect, self._unseen = protect, unseen
        self._uses: dict[Buffer, dict[tuple[str, Touch], T]] = {}  # the last operation of each stream
        self._in_use: set[Buffer] = set()
        self._applied: dict[Buffer, Protections] = {}
        self._changed: set[Buffer] = set()
        self._all_closed = False
        self._faults: Counter[int] = Counter()
        self._opened: list[tuple[Buffer, int, int]] = []
        self._used: dict[Buffer, list[tuple[int, int]]] = {}  # `_uses` as ranges, while they stay the same

    def add(self, buffer: Buffer) -> None:
        self._uses[buffer], buffer.guarded = {}, True
        self._changed.add(buffer)

    def forget(self, buffer: Buffer) -> None:
        for table in (self._uses, self._applied, self._used):
            table.pop(buffer, None)
        self._changed.discard(buffer)
        self._in_use.discard(buffer)
        self._opened = [each for each in self._opened if each[0] is not buffer]

    def watch(self, stream: str, operation: T, touches: Mapping[Buffer, Iterable[Touch]]) -> None:
        for buffer in filter(self._uses.__contains__, touches):
            self._in_use.add(buffer)
            self._uses[buffer].update({(stream, touch): operation for touch in touches[buffer]})
            self._change(buffer)

    def prune(self, is_over: Callable[[T], bool]) -> None:
        for buffer in list(self._in_use):
            uses = self._uses[buffer]
            for key in [key for key, operation in uses.items() if is_over(operation)]:
                del uses[key]
                self._change(buffer)
            if not uses:
                self._in_use.remove(buffer)

    def lift(self, buffer: Buffer) -> None:
        """Opens all of a buffer until the next `apply`."""
        if self._applied.pop(buffer, None):
            self._changed.add(buffer)
            self._protect(buffer.host, buffer.size, OPEN)

    def _change(self, buffer: Buffer) -> None:
        self._changed.add(buffer)
        self._used.pop(buffer, None)

    def close(self) -> None:
        """Work is about to run, so the pages that were left open are to be closed again."""
        for buffer, start, end in self._opened:
            self._unseen(Touch(buffer.name, Use.ATOMIC, ((start, end),)))
            self._applied[buffer] = ((0, 0, OPEN),)
            self._changed.add(buffer)
        self._opened.clear()
        self._faults.clear()

    def apply(self, work_is_pending: bool) -> None:
        """Work that has yet to run may use any page."""
        changed = list(self._uses) if work_is_pending != self._all_closed else self._changed
        self._all_closed, self._changed = work_is_pending, set()
        for buffer in changed:
            wanted, applied = self._protections(buffer), self._applied.get(buffer, ())
            if wanted != applied:
                reset = ((0, buffer.size, OPEN),) if applied and not self._is_all_closed(buffer) else ()
                kept = [(start, end, OPEN) for each, start, end in self._opened if each is buffer]
                for start, end, protection in (*reset, *wanted, *kept):
                    self._protect(buffer.host + start, end - start, protection)
                self._applied[buffer] = wanted

    def _is_all_closed(self, buffer: Buffer) -> bool:
        return self._all_closed and buffer.kind is not MemoryKind.REGISTERED

    def _protections(self, buffer: Buffer) -> Protections:
        if self._is_all_closed(buffer):
            return ((0, buffer.size, _CLOSED),)
        runs = []
        for protection in (PROT_READ, _CLOSED):
            touches = [
                touch
                for _, touch in self._uses[buffer]
                if (touch.use is Use.READ) == (protection == PROT_READ)
            ]
            if touches:
                start, end = (
                    min(each.ranges[0][0] for each in touches),
                    max(each.ranges[-1][1] for each in touches),
                )
                runs.append((start - start % PAGESIZE, end + -end % PAGESIZE, protection))
        return tuple(runs)

    def protection(self, buffer: Buffer, offset: int) -> int:
        if any(each is buffer and start <= offset < end for each, start, end in reversed(self._opened)):
            return OPEN
        covering = [kind for start, end, kind in self._applied.get(buffer, ()) if start <= offset < end]
        return covering[-1] if covering else OPEN

    def count_fault(self, buffer: Buffer, offset: int, must_stay: Callable[[range], bool]) -> None:
        """Opens the page once it has faulted often enough. A sweep opens more pages each time."""
        start = offset - offset % PAGESIZE
        used = self._used_bytes(buffer, start, PAGESIZE)
        on_edge = 0 < used < min(PAGESIZE, buffer.size - start)
        self._faults[buffer.host + start] += 1
        if self._faults[buffer.host + start] < (_EDGE_FAULTS if on_edge else _FAULTS):
            return
        previous, first, last = self._opened[-1] if self._opened else (None, 0, 0)
        longer = min(2 * (last - first), buffer.size - start) if previous is buffer and last == start else 0
        alike = not on_edge and self._used_bytes(buffer, start, longer) == (longer if used else 0)
        for size in (longer * alike, PAGESIZE):
            if size and not must_stay(range(buffer.host + start, buffer.host + start + size)):
                self.open(buffer, start, start + size)
                return

    def open(self, buffer: Buffer, start: int, end: int) -> None:
        start, end = start - start % PAGESIZE, min(end + -end % PAGESIZE, buffer.size)
        self._protect(buffer.host + start, end - start, OPEN)
        self._opened.append((buffer, start, end))
        self._unseen(Touch(buffer.name, Use.ATOMIC, ((start, end),)))

    def _used_bytes(self, buffer: Buffer, start: int, size: int) -> int:
        if buffer not in self._used:
            self._used[buffer] = joined(span for _, touch in self._uses[buffer] for span in touch.ranges)
        return sum(high - low for low, high in overlaps(self._used[buffer], [(start, start + size)]))

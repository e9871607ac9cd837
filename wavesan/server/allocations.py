"""Remembers where each buffer was allocated and freed, so that findings can say so."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.structs import replace

from engines.findings import Bytes, Finding, FindingKind, Severity
from wavesan.errors import counted
from wavesan.server.callsites import HOST
from wavesan.server.memory import Buffer, MemoryKind

_FREED_KEPT = 1 << 16
_ABOUT_ALLOCATIONS = (FindingKind.OUT_OF_BOUNDS, FindingKind.UNINITIALIZED_READ)


class Allocations:
    """The emulator never gives out an address twice, so a freed buffer is known by its address."""

    def __init__(self) -> None:
        self._live: dict[str, Buffer] = {}
        self._freed: dict[str, Buffer] = {}

    def add(self, buffer: Buffer) -> None:
        self._live[buffer.name] = buffer

    def remove(self, buffer: Buffer) -> None:
        if self._live.pop(buffer.name, None) and buffer.freed_by:
            self._freed[buffer.name] = buffer
            if len(self._freed) > _FREED_KEPT:
                del self._freed[next(iter(self._freed))]

    def named(self, name: str) -> Buffer | None:
        return self._live.get(name) or self._freed.get(name)

    def freed_at(self, address: int) -> Buffer | None:
        every = (*self._live.values(), *self._freed.values())
        return next(
            (each for each in reversed(every) if each.freed_by and 0 <= address - each.host < each.size), None
        )

    def explain(self, finding: Finding) -> Finding:
        """Adds the allocation, and the free, to a finding that is about a buffer's life or extent."""
        memory = finding.bytes
        if finding.kind not in _ABOUT_ALLOCATIONS or finding.space != "global" or memory is None:
            return finding
        buffer = self.named(memory.buffer) if memory.buffer else self.freed_at(memory.start)
        if buffer is None or buffer.allocated_by is None:
            return finding
        accesses = [*finding.accesses, buffer.allocated_by.access("allocated", HOST)]
        if memory.buffer is None and buffer.freed_by:
            finding = replace(
                finding,
                message=f"{buffer.name} is used after {buffer.freed_by.name} has freed it.",
                group=f"the free of {buffer.name}",
                bytes=Bytes(buffer=buffer.name, start=memory.start - buffer.host, size=memory.size),
                tags=(*finding.tags, "use-after-free"),
            )
            accesses.append(buffer.freed_by.access("free", HOST))
        return replace(finding, accesses=tuple(accesses))


def leaks(buffers: Iterable[Buffer]) -> list[Finding]:
    """One for each place whose allocations were never freed."""
    by_place: dict[tuple[int, ...], list[Buffer]] = {}
    for buffer in buffers:
        if buffer.allocated_by and not buffer.freed_by and buffer.kind is not MemoryKind.REGISTERED:
            by_place.setdefault(buffer.allocated_by.frames, []).append(buffer)
    return [
        Finding(
            kind=FindingKind.LEAK,
            severity=Severity.WARNING,
            space="global",
            group=f"the leak of {first.name}",
            count=1 + len(rest),
            accesses=(first.allocated_by.access("allocated", HOST),),
            message=f"The program never frees {first.name}, which has {counted(first.size, 'byte')}.",
            bytes=Bytes(buffer=first.name, start=0, size=first.size),
        )
        for first, *rest in by_place.values()
        if first.allocated_by
    ]

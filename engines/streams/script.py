"""Spells a copy, an access by the CPU, or an edge between operations as the events of one wave."""

from cdna import native
from cdna.events import AddressForm, Effect, Event, EventKind, Part, Queue, Scope, Space

SYSTEM = Scope.SC0 | Scope.SC1
EDGE_SITE = 4  # of the events that stand for no access
_WIDEST = 16


class Script:
    def __init__(self, workgroup: int = 0) -> None:
        self.workgroup, self._events = workgroup, bytearray()

    def take(self) -> bytes:
        events, self._events = bytes(self._events), bytearray()
        return events

    def event(
        self,
        kind: EventKind,
        *,
        part: bytes = b"",
        site: int = EDGE_SITE,
        queue: Queue = Queue.VECTOR,
        **fields: int,
    ) -> None:
        size = native.sizeof(Event) + len(part)
        header = native.ctype(Event)(
            size=size, kind=kind, queue=queue, parts=bool(part), workgroup=self.workgroup, site=site, **fields
        )
        self._events += bytes(header) + part

    def access(self, site: int, effect: Effect, start: int, end: int, scope: int = 0) -> None:
        """It is made of aligned pieces, each of which is atomic if `scope` says so."""
        while start < end:
            width = min(start & -start, 1 << (end - start).bit_length() - 1, _WIDEST)
            lanes = min((end - start) // width, 64) if width == _WIDEST else 1
            part = native.ctype(Part)(
                lanes=(1 << lanes) - 1,
                base=start,
                stride=width,
                width=width,
                space=Space.GLOBAL,
                effect=effect,
                form=AddressForm.STRIDED,
                size=native.sizeof(Part),
            )
            self.event(EventKind.ACCESS, part=bytes(part), site=site, scope=scope)
            start += lanes * width

    def acquire(self, *flags: int) -> None:
        """Reads the flags, and makes all that it has learnt visible."""
        for flag in flags:
            self.access(EDGE_SITE, Effect.LOAD, flag, flag + 4, SYSTEM)
        self.event(EventKind.WAIT)
        self.event(EventKind.INVALIDATE, scope=SYSTEM)
        self.event(EventKind.SCALAR_INVALIDATE, queue=Queue.SCALAR)
        self.event(EventKind.WAIT)

    def release(self, flag: int | None = None) -> None:
        """Completes and writes back all that it did, and adds to a flag, as any number of waves may."""
        self.event(EventKind.WAIT)
        self.event(EventKind.SCALAR_WRITE_BACK, queue=Queue.SCALAR)
        self.event(EventKind.WRITE_BACK, scope=SYSTEM)
        self.event(EventKind.WAIT)
        if flag is not None:
            self.access(EDGE_SITE, Effect.UPDATE, flag, flag + 4, SYSTEM)

"""The host's side of the tool buffer: it grants chunks to waves, and collects what they have written."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from cdna.device import Device, Dim3
from engines.record_replay import layout

NAME = "wavesan trace buffer"
USUAL_CHUNKS = 1 << 14

_WORD = struct.Struct("<I")
_GRANTED = struct.Struct("<2I")
_WINDOW_BYTES = 2 << 20
_BATCH = 64  # chunks granted ahead, at least: few enough to stay in the processor's cache


class TracedWave(NamedTuple):
    """A wave, as it introduced itself."""

    workgroup: Dim3
    wave: int
    shared_aperture: int
    private_aperture: int


class RecordBatch(NamedTuple):
    """A wave's next whole records."""

    writer: TracedWave
    records: bytes
    starts: bool
    ends: bool
    is_padded: bool = False  # the records stop at one that has no name


@dataclass(slots=True)
class _Loan:
    address: int
    is_taken: bool = False
    writer: TracedWave | None = None
    collected: int = 0  # bytes


class TraceBuffer:
    """One dispatch's buffer. If nobody `refills` it during the dispatch, all its chunks are granted at once.

    When no chunk is left the buffer closes for good: waves that ask for one then run on unrecorded.
    """

    def __init__(self, device: Device, chunks: int, *, refills: bool) -> None:
        self._device = device
        chunks = min(chunks, layout.GRANT_SLOTS)
        self.allocation = device.allocate(layout.CONTROL_BYTES + (chunks + 1) * layout.CHUNK_BYTES, NAME)
        self._address = self.allocation.address
        first = -(-(self._address + layout.CONTROL_BYTES) // layout.LINE_BYTES) * layout.LINE_BYTES
        places = range(first, first + chunks * layout.CHUNK_BYTES, layout.CHUNK_BYTES)
        self._free = [address for address in reversed(places) if layout.is_usable(address)]
        self._loans: dict[int, _Loan] = {}  # by ticket, rising
        self._heirs: dict[int, TracedWave] = {}  # the waves that sealed a chunk, by the ticket of their next
        self._granted = 0
        self._is_closed, self._is_static = not refills, not refills
        self._window = (0, b"")
        self.is_damaged = False
        self._grant(_BATCH if refills else chunks)

    @property
    def refused(self) -> int:
        """How many waves asked for a chunk in vain."""
        return max(self._tickets() - self._granted, 0)

    def collect(self) -> Iterator[RecordBatch]:
        """All that waves have published since the last call, each wave's in its own order."""
        tickets = self._tickets()
        for ticket, loan in list(self._loans.items()):
            if ticket >= tickets:
                break
            trailer = self._read(loan.address + layout.TRAILER_AT, layout.TRAILER.size)
            cursor, link, x, y, z, wave, shared, private = layout.TRAILER.unpack(trailer)
            if not cursor:
                continue
            loan.is_taken = True
            starts = loan.writer is None and wave >= layout.FIRST
            if starts:
                loan.writer = TracedWave((x, y, z), wave - layout.FIRST, shared >> 32, private >> 32)
            elif loan.writer is None:
                # The seal that names this chunk may have landed after the look at its predecessor.
                loan.writer = self._heirs.pop(ticket, None)
            filled = cursor - (loan.address & 0xFFFFFFFF)
            if not loan.collected <= filled <= layout.TRAILER_AT:
                self.is_damaged = True
            elif loan.writer is not None and (starts or link or filled > loan.collected):
                records = self._read(loan.address + loan.collected, filled - loan.collected)
                loan.collected = filled
                if link:
                    self._take_back(ticket, link, loan.writer)
                yield RecordBatch(loan.writer, records, starts, link == layout.ENDED)

    def _read(self, address: int, size: int) -> bytes:
        """Once the dispatch is over, many chunks come in one copy: each copy from a GPU has a fixed cost."""
        if not self._is_static:
            return self._device.read(address, size)
        start, data = self._window
        if not start <= address <= address + size <= start + len(data):
            start = max(address - layout.CHUNK_BYTES, self._address)
            end = min(address + _WINDOW_BYTES, self._address + self.allocation.size)
            start, data = self._window = start, self._device.read(start, end - start)
        return data[address - start : address - start + size]

    def salvage(self) -> Iterator[RecordBatch]:
        """What stopped waves had yet to publish. This is only sound if every store of theirs has landed."""
        for loan in self._loans.values():
            if loan.writer is not None:
                rest = self._device.read(loan.address + loan.collected, layout.TRAILER_AT - loan.collected)
                yield RecordBatch(loan.writer, rest, starts=False, ends=False, is_padded=True)

    def refill(self) -> None:
        """Grants chunks to the waves that wait for one, and some more. Call `collect` first."""
        waiting = self._tickets() - self._granted
        if self._is_closed or waiting <= 0:
            return
        self._is_closed = not self._free
        self._grant(waiting + max(_BATCH, len(self._loans)))

    def _tickets(self) -> int:
        count: int = _WORD.unpack(self._device.read(self._address + layout.TICKETS, _WORD.size))[0]
        return count

    def _take_back(self, ticket: int, link: int, writer: TracedWave) -> None:
        loan = self._loans.pop(ticket)
        address = loan.address
        self._device.write(address, bytes(loan.collected))
        self._device.write(address + layout.TRAILER_AT, bytes(layout.TRAILER.size))
        self._free.append(address)
        if link != layout.ENDED:
            self._heirs[link - layout.FIRST_LINK] = writer

    def _grant(self, count: int) -> None:
        start = self._granted
        for ticket in range(start, start + min(count, len(self._free))):
            former = self._loans.get(ticket - layout.GRANT_SLOTS)
            if former is not None and not former.is_taken:
                break  # its wave has yet to read the slot that this ticket would use
            self._loans[ticket] = _Loan(self._free.pop())
            self._granted += 1
        while start < self._granted:
            slot = start % layout.GRANT_SLOTS
            tickets = range(start, min(self._granted, start - slot + layout.GRANT_SLOTS))
            grants = b"".join(layout.grant(self._loans[ticket].address) for ticket in tickets)
            self._device.write(self._address + layout.GRANTS + slot * layout.GRANT.size, grants)
            start = tickets.stop
        self._device.write(self._address + layout.GRANTED, _GRANTED.pack(self._granted, self._is_closed))

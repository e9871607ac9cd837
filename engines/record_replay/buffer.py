"""The host's side of the tool buffer: it grants chunks to waves, and collects what they have written."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, cast

from cdna.device import Capability, Device, DeviceLost, Dim3, PolledDevice
from engines.record_replay import layout

NAME = "wavesan trace buffer"
MOST_CHUNKS = 1 << 14  # more than the 9,728 waves that the largest GPU holds at once

_BATCH = 64  # chunks granted ahead, at least: few enough to stay in the processor's cache
_BLANK_CHUNK = struct.pack("<I", layout.BLANK) * (layout.TRAILER_AT // 4)
_ZERO_CHUNK = bytes(layout.TRAILER_AT)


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
    is_padded: bool = False  # the records stop at one that is not all there


@dataclass(slots=True)
class _Loan:
    offset: int  # in the pool
    seen: int = 0  # the trailer's cursor and link, once its wave has taken the chunk
    writer: TracedWave | None = None
    collected: int = 0  # bytes


class TraceBuffer:
    """One dispatch's buffer. `collect` and `refill` make no call on the device, so any thread may use them.

    When running waves hold every chunk, the buffer closes for good: waves that ask for one then run on
    unrecorded. So no wave ever waits for another, but only for the host.
    """

    def __init__(self, device: Device, chunks: int) -> None:
        self._device, self._is_polled = device, Capability.INTERRUPTS not in device.capabilities
        size = layout.RING_BYTES + min(chunks, layout.GRANT_SLOTS) * layout.CHUNK_BYTES
        if self._is_polled:
            lock = cast(PolledDevice, device).common("wavesan trace lock", layout.LOCK_BYTES).address
            self.allocation = device.allocate(layout.CONTROL_BYTES, NAME)
            self._owned = [self.allocation, cast(PolledDevice, device).allocate_on_host(size)]
            self._pool = self._owned[1].address
        else:
            self.allocation = device.allocate(layout.CONTROL_BYTES + layout.LOCK_BYTES + size, NAME)
            self._owned, lock = [self.allocation], self.allocation.address + layout.CONTROL_BYTES
            self._pool = lock + layout.LOCK_BYTES
        device.write(self.allocation.address, layout.SETTINGS.pack(self._pool, lock, self._is_polled))
        self._bytes = device.view(self._pool, size)
        self._words = self._bytes.cast("Q")  # each is loaded and stored in one piece
        places = range(layout.RING_BYTES, size, layout.CHUNK_BYTES)
        self._unused = [offset for offset in reversed(places) if layout.is_usable(self._pool + offset)]
        self._free: list[int] = []
        self._loans: dict[int, _Loan] = {}  # by ticket, rising
        self._heirs: dict[int, TracedWave] = {}  # the waves that sealed a chunk, by the ticket of their next
        self._granted = self._untaken = 0
        self._is_closed = self.is_damaged = False
        self.is_quiet = False  # the last `collect` found nothing new
        self.refill()

    @property
    def refused(self) -> int:
        """How many waves asked for a chunk in vain, once the dispatch is over."""
        with suppress(DeviceLost):
            if self._is_closed:
                tickets = self._device.read(self.allocation.address + layout.TICKETS, 4)
                return max(int.from_bytes(tickets, "little") - self._granted, 0)
        return 0

    def collect(self) -> Iterator[RecordBatch]:
        """All that waves have published since the last call, each wave's in its own order."""
        self.is_quiet, words = True, self._words
        for ticket, loan in list(self._loans.items()):
            word = words[(loan.offset + layout.TRAILER_AT) // 8]
            # The seal that names this chunk may have landed after the last look at its predecessor.
            if word != loan.seen or (word and ticket in self._heirs):
                self.is_quiet = False
                self._untaken -= not loan.seen
                loan.seen = word
                if batch := self._read(ticket, loan):
                    yield batch

    def _read(self, ticket: int, loan: _Loan) -> RecordBatch | None:
        link, cursor = divmod(loan.seen, 1 << 32)
        starts = False
        if loan.writer is None:
            *_, x, y, z, wave, shared, private = layout.TRAILER.unpack_from(
                self._bytes, loan.offset + layout.TRAILER_AT
            )
            starts, loan.writer = wave >= layout.FIRST, self._heirs.pop(ticket, None)
            if starts:
                loan.writer = TracedWave((x, y, z), wave - layout.FIRST, shared >> 32, private >> 32)
        filled = cursor - (self._pool + loan.offset & 0xFFFFFFFF)
        if not (loan.collected if link else 0) <= filled <= layout.TRAILER_AT:
            self.is_damaged = True
            return None
        if loan.writer is None or not (starts or link or filled > loan.collected):
            return None
        records = bytes(self._bytes[loan.offset + loan.collected : loan.offset + filled])
        loan.collected = filled
        if link:
            self._clear(self._loans.pop(ticket).offset, filled)
            self._free.append(loan.offset)
        if link >= layout.FIRST_LINK:
            self._heirs[link - layout.FIRST_LINK] = loan.writer
        return RecordBatch(loan.writer, records, starts, link == layout.ENDED)

    def salvage(self, feed: Callable[[RecordBatch], int]) -> None:
        """Offers what waves have yet to publish, of which any store may be missing.

        `feed` says how many bytes it took.
        """
        for loan in self._loans.values():
            if loan.writer is not None:
                place = self._bytes[loan.offset + loan.collected : loan.offset + layout.TRAILER_AT]
                if (rest := bytes(place)) == bytes(place):  # or a store may have landed within a dword's copy
                    loan.collected += feed(RecordBatch(loan.writer, rest, False, False, is_padded=True))

    def refill(self) -> None:
        """Keeps as many chunks granted ahead as waves hold. Call `collect` first."""
        if not self._is_closed:
            self._grant(max(_BATCH, len(self._loans) - self._untaken) - self._untaken)
            # After damage no chunk may ever come back.
            self._is_closed = self.is_damaged or (self.is_quiet and not self._untaken)
            self._announce()

    def grant_all(self) -> None:
        """For a dispatch that nobody attends."""
        self._grant(len(self._unused))
        self._is_closed = True
        self._announce()

    def close(self) -> None:
        self._is_closed = True  # for waves that nobody could stop
        self._announce()
        for allocation in self._owned:
            self._device.free(allocation)

    def _clear(self, offset: int, size: int) -> None:
        self._bytes[offset : offset + size] = (_BLANK_CHUNK if self._is_polled else _ZERO_CHUNK)[:size]
        trailer = offset + layout.TRAILER_AT
        self._bytes[trailer : trailer + layout.TRAILER.size] = bytes(layout.TRAILER.size)

    def _grant(self, count: int) -> None:
        for ticket in range(self._granted, self._granted + min(count, len(self._free) + len(self._unused))):
            former = self._loans.get(ticket - layout.GRANT_SLOTS)
            if former is not None and not former.seen:
                break  # its wave has yet to read the slot that this ticket would use
            if self._is_polled and not self._free:
                self._clear(self._unused[-1], layout.TRAILER_AT)
            loan = self._loans[ticket] = _Loan((self._free or self._unused).pop())
            slot = layout.GRANTS + ticket % layout.GRANT_SLOTS * layout.GRANT.size
            self._bytes[slot : slot + layout.GRANT.size] = layout.grant(
                self._pool + loan.offset, self._is_polled
            )
            self._granted += 1
            self._untaken += 1

    def _announce(self) -> None:
        """x86 keeps this store behind those that made the grants."""
        self._words[layout.GRANTED // 8] = self._is_closed << 32 | self._granted

"""The host's side of the ROCm device libraries' hostcall, which serves printf, assert and malloc.

A wave takes a packet off the free stack, fills it, pushes it on the ready stack and rings a signal, which
interrupts the host. It then waits for the packet's flag to clear and puts the packet back.
"""

import re
import struct
from collections.abc import Iterator

from cdna.device import Printed
from cdna.emulator.heap import DeviceHeap
from cdna.emulator.state import LANES

_BUFFER = struct.Struct("<6Q")  # headers, payloads, doorbell, free stack, ready stack, index mask
_READY_STACK = 32
_SIGNAL, _MAILBOX, _HEADERS = 64, 128, 192
_HEADER = struct.Struct("<QQII")  # next, lanes, service, ready flag
_LANE_BYTES = 64
_PRINTF, _DEVICE_MEMORY = 2, 3
_BEGINS, _ENDS = 1, 2  # bits of a message's descriptor; bits 5-7 count its words, and from 8 on is its id
_MOST_TEXT = 1 << 20
_CONVERSION = re.compile(
    rb"%([-+ #0]*)(\d{0,3}|\*)(?:\.(\d{0,3}|\*))?(hh|h|ll|[ljzt]|)([diouxXfFeEgGaAcsp%])"
)
_INTEGER_BITS = {b"hh": 8, b"h": 16, b"": 32}


def buffer_size(packets: int) -> int:
    return _HEADERS + packets * (_HEADER.size + LANES * _LANE_BYTES)


class Hostcall:
    """Serves one dispatch. `packets` is a power of two, and no smaller than the number of resident waves."""

    def __init__(self, memory: memoryview, address: int, packets: int, heap: DeviceHeap | None) -> None:
        self._heap = heap
        self.printed: list[Printed] = []
        self._memory, self._packets = memory, packets
        self._payloads = _HEADERS + packets * _HEADER.size
        self._messages: dict[int, bytes] = {}
        self._begun = 0
        self._bytes_left = _MOST_TEXT
        # A link is an index under a tag, so that the link to packet 0 is not null.
        pointers = address + _HEADERS, address + self._payloads, address + _SIGNAL
        _BUFFER.pack_into(memory, 0, *pointers, packets, 0, packets - 1)
        struct.pack_into("<4Q", memory, _SIGNAL, 1, 0, address + _MAILBOX, 0)
        links = [*range(packets + 1, 2 * packets), 0]
        memory[_HEADERS : self._payloads] = b"".join(_HEADER.pack(link, 0, 0, 0) for link in links)

    def take_printed(self) -> list[Printed]:
        printed, self.printed = self.printed, []
        return printed

    def serve(self) -> None:
        """Answers all that is ready. A service that we lack is answered with zeros."""
        (link,) = struct.unpack_from("<Q", self._memory, _READY_STACK)
        struct.pack_into("<Q", self._memory, _READY_STACK, 0)
        for _ in range(self._packets):  # a kernel's stray store may have made a cycle
            if not link:
                break
            index = link % self._packets
            link, lanes, service, _ = _HEADER.unpack_from(self._memory, _HEADERS + index * _HEADER.size)
            for lane in range(LANES):
                if lanes >> lane & 1:
                    start = self._payloads + (index * LANES + lane) * _LANE_BYTES
                    answer = self._answer(service, self._memory[start : start + _LANE_BYTES])
                    struct.pack_into("<2Q", self._memory, start, answer, 0)
            _HEADER.pack_into(self._memory, _HEADERS + index * _HEADER.size, link, lanes, service, 0)

    def _answer(self, service: int, payload: memoryview) -> int:
        if service == _DEVICE_MEMORY and self._heap:
            return self._heap.serve(*struct.unpack_from("<2Q", payload))
        return self._append(payload) if service == _PRINTF else 0

    def _append(self, payload: memoryview) -> int:
        descriptor = int.from_bytes(payload[:8], "little")
        self._begun += descriptor & _BEGINS
        number = self._begun if descriptor & _BEGINS else descriptor >> 8
        message = self._messages.pop(number, b"") + payload[8 : 8 + 8 * (descriptor >> 5 & 7)]
        if not descriptor & _ENDS:
            self._messages[number] = message
            return number << 8
        text = render(message[8:])
        if self._bytes_left > 0:
            self._bytes_left -= len(text) + 1
            self.printed.append(Printed(text.decode(errors="replace"), error=any(message[:1])))
        return len(text)


def render(message: bytes) -> bytes:
    """A format string and its arguments, each padded to 8 bytes, as C's printf would write them."""
    words = (message[start : start + 8] for start in range(0, len(message), 8))

    def convert(match: re.Match[bytes]) -> bytes:
        flags, width, precision, size, kind = match.groups()
        if kind == b"%":
            return kind
        width, precision = (
            b"%d" % min(_integer(words, 32), 999) if each == b"*" else each for each in (width, precision)
        )
        head = b"%" + flags + width + (b"" if precision is None else b"." + precision)
        if kind == b"s":
            return (head + kind) % _string(words)
        if kind in b"fFeEgGaA":
            value: float = struct.unpack("<d", next(words, bytes(8)))[0]
            return value.hex().encode() if kind in b"aA" else (head + kind) % value
        bits = {b"c": 8, b"p": 64}.get(kind) or _INTEGER_BITS.get(size, 64)
        number = _integer(words, bits)
        if kind in b"di" and number >> bits - 1:
            number -= 1 << bits
        return b"%#x" % number if kind == b"p" else (head + kind) % number

    return _CONVERSION.sub(convert, _string(words))


def _integer(words: Iterator[bytes], bits: int) -> int:
    return int.from_bytes(next(words, b"")[: bits // 8], "little")


def _string(words: Iterator[bytes]) -> bytes:
    text = b""
    for word in words:
        text += word.partition(b"\0")[0]
        if 0 in word:
            break
    return text

"""One thread of the program, as the server can use it during a call. client/client.c is the other end."""

from __future__ import annotations

import os
import socket
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import IntEnum
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from cdna.hip.abi import Status
from cdna.hip.runtime import HipError

_WORDS, _FRAMES = 18, 12
_REQUEST = struct.Struct(f"<128s{_WORDS}Q{8 * _FRAMES}s3Q")
_COMMAND = struct.Struct(f"<3Q{8 * _WORDS}s")
_OWN_FRAMES = 2  # the client's `serve` and the entry point
_PAGE = 4096
WATCHED_RANGES = 64


class _Verb(IntEnum):
    RETURN = 0
    READ = 1
    WRITE = 2
    CALL = 3
    LOOKUP = 4
    MAP = 5
    SPAWN = 6
    PROTECT = 7
    ASSIST = 8
    WATCH = 9


class Gone(Exception):
    """The thread or its process has ended."""


class NoMemory(HipError):
    def __init__(self, address: int) -> None:
        super().__init__(Status.InvalidValue, f"The program has no memory at {address:#x}.")
        self.address = address


class CallRequest(NamedTuple):
    name: str
    words: tuple[int, ...]  # the registers and stack of the call; those past its arguments are garbage
    frames: tuple[int, ...]  # return addresses, innermost first
    image: int  # names the process since its last exec or fork
    parent_image: int
    thread: int


@lru_cache(maxsize=4096)
def _decode_site(name: bytes, frames: bytes) -> tuple[str, tuple[int, ...]]:
    addresses = memoryview(frames).cast("Q")[_OWN_FRAMES:]
    return name.rstrip(b"\0").decode(errors="replace"), tuple(filter(None, addresses))


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
        self.pid: int = struct.unpack("3i", credentials)[0]
        # Our own mapping of some bytes, if the program's may be closed: the client could not send those.
        self.guarded: Callable[[int, int], memoryview | None] = lambda address, size: None

    def next_request(self) -> CallRequest:
        fields = _REQUEST.unpack(self._receive(_REQUEST.size))
        name, frames = _decode_site(fields[0], fields[-4])
        return CallRequest(name, fields[1:-4], frames, *fields[-3:])

    def answer(self, value: int) -> None:
        self._command(_Verb.RETURN, value)

    def read(self, address: int, size: int) -> bytes:
        if view := self.guarded(address, size):
            return bytes(view)
        self._command(_Verb.READ, address, size)
        data = self._receive(size)
        self._require_whole(address)
        return data

    def read_argument(self, address: int, size: int) -> bytes:
        """`read` with no round trip, where Linux allows that. The thread must be in a call."""
        try:
            if self._memory and len(data := os.pread(self._memory.fileno(), size, address)) == size:
                return data
        except (OSError, OverflowError):
            pass
        return self.read(address, size)

    @cached_property
    def _memory(self) -> BinaryIO | None:
        with suppress(OSError):
            return Path(f"/proc/{self.pid}/mem").open("rb", buffering=0)
        return None

    def write(self, address: int, data: bytes) -> None:
        if view := self.guarded(address, len(data)):
            view[:] = data
            return
        self._command(_Verb.WRITE, address, len(data), payload=data)
        self._require_whole(address)

    def unpack(self, layout: str, address: int) -> tuple[Any, ...]:
        """`layout` is a format of the struct module, with C's alignment."""
        return struct.unpack(layout, self.read(address, struct.calcsize(layout)))

    def pack(self, layout: str, address: int, *values: Any) -> None:
        self.write(address, struct.pack(layout, *values))

    def text(self, address: int) -> str:
        data = b""
        while b"\0" not in data:  # never past the page that holds the end
            data += self.read(address + len(data), min(256, _PAGE - (address + len(data)) % _PAGE))
        return data.partition(b"\0")[0].decode(errors="surrogateescape")

    def look_up(self, library: str, symbol: str) -> int:
        """A symbol's address, or 0. With no library, it is found as the program would find it."""
        text = f"{library}\0{symbol}".encode(errors="surrogateescape")[:_PAGE]
        self._command(_Verb.LOOKUP, 0, len(text), payload=text)
        return self._result()

    def call(self, function: int, words: Sequence[int]) -> int:
        self._command(_Verb.CALL, function, words=words)
        return self._result()

    def map(self, address: int, size: int, descriptor: int, offset: int) -> bool:
        """False if the addresses are taken."""
        self._command(_Verb.MAP, address, size, [offset])
        return self._hand_over(descriptor)

    def protect(self, address: int, size: int, protection: int) -> None:
        """The client then reports each access that faults there."""
        self._command(_Verb.PROTECT, address, size, [protection])
        self._result()

    def watch(self, slot: int, address: int, size: int) -> None:
        """Claims the faults in some of the program's own memory, in place of the slot's last range."""
        self._command(_Verb.WATCH, address, size, [slot])
        self._result()

    def new_assistant(self) -> Channel:
        """Starts a thread that only obeys, so that the process can be reached while it is in no call."""
        ours, theirs = socket.socketpair()
        with theirs:
            self._command(_Verb.ASSIST, 0)
            self._hand_over(theirs.fileno())
        assistant = Channel(ours)
        assistant.guarded = self.guarded
        return assistant

    def close(self) -> None:
        self._connection.close()
        if memory := vars(self).get("_memory"):
            memory.close()

    def _hand_over(self, descriptor: int) -> bool:
        try:
            socket.send_fds(self._connection, [b"\0"], [descriptor])
        except OSError:
            raise Gone from None
        return bool(self._result())

    def spawn(self, token: int) -> bool:
        """Starts a thread that makes the call "host function" with the token."""
        self._command(_Verb.SPAWN, token)
        return bool(self._result())

    def _command(
        self, verb: _Verb, target: int, size: int = 0, words: Sequence[int] = (), payload: bytes = b""
    ) -> None:
        try:
            command = _COMMAND.pack(verb, target, size, struct.pack(f"<{len(words)}Q", *words))
            for piece in (command + payload,) if len(payload) <= _PAGE else (command, payload):
                self._connection.sendall(piece)
        except OSError:
            raise Gone from None

    def _receive(self, size: int) -> bytes:
        pieces = []
        while size:
            try:
                piece = self._connection.recv(size, socket.MSG_WAITALL)
            except OSError:
                raise Gone from None
            if not piece:
                raise Gone
            pieces.append(piece)
            size -= len(piece)
        return b"".join(pieces)

    def _result(self) -> int:
        return int.from_bytes(self._receive(8), "little")

    def _require_whole(self, address: int) -> None:
        if not self._result():
            raise NoMemory(address)

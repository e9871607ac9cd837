"""The trace file: a code object, and for each dispatch its launch, its events in causal order and its end.

After the magic and a u32 version come frames: a u8 kind, a u32 size, a u32 CRC-32 of the kind and the
payload, and the payload, compressed with zstd. The last frame says that there is no other.
"""

from __future__ import annotations

import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from enum import IntEnum
from pathlib import Path
from typing import Annotated, BinaryIO

import msgspec
import zstandard

from cdna import events
from cdna.codeobject.limits import OBJECT_BYTES
from engines.engine import EngineError
from engines.findings import Finding
from engines.record_replay import TRACE_MAGIC, is_trace
from wavesan_support.files import inherit_access, staging

VERSION = 1 << 16 | events.VERSION

_VERSION = struct.Struct("<I")
_FRAME = struct.Struct("<BII")
_LARGEST = 1 << 26  # of a payload other than the code object

_Count = Annotated[int, msgspec.Meta(ge=0)]
_Extent = Annotated[int, msgspec.Meta(ge=1, lt=1 << 32)]


class FrameKind(IntEnum):
    CODE = 1
    START = 2
    EVENTS = 3
    FINISH = 4
    END = 5


class Start(msgspec.Struct, frozen=True):
    kernel: str
    grid: tuple[_Extent, _Extent, _Extent]  # in work-items
    block: tuple[_Extent, _Extent, _Extent]
    lds: Annotated[int, msgspec.Meta(ge=0, lt=1 << 24)]


class Finish(msgspec.Struct, frozen=True, kw_only=True):
    """All that is known of a dispatch besides its events."""

    finished: bool
    reason: str
    wave_instructions: _Count
    dropped: _Count = 0
    gaps: tuple[str, ...] = ()
    faults: tuple[Finding, ...] = ()  # what the device itself found
    buffers: tuple[tuple[_Count, _Count, str], ...] = ()  # address, size and name of those that races are in
    lanes_checked: bool = False  # `faults` has all races between the lanes of a wave


class TraceWriter:
    """The file appears, whole, when it is closed. Raises EngineError if it cannot be written."""

    def __init__(self, path: Path, code: bytes) -> None:
        self._path = path = Path(os.path.realpath(path))
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._error: OSError | None = None
        self._staging = ExitStack()
        try:
            if path.exists() and not (path.is_file() and (is_trace(path) or not path.stat().st_size)):
                raise EngineError(f"{path} exists and is not a trace; choose another name for the trace.")
            self._draft = self._staging.enter_context(staging(path.parent)) / "trace"
            self._file = self._staging.enter_context(self._draft.open("wb"))
            self._file.write(TRACE_MAGIC + _VERSION.pack(VERSION))
        except OSError as error:
            self.abandon()
            raise self._unwritable(error) from None
        self.write(FrameKind.CODE, code)

    def write(self, kind: FrameKind, content: bytes | Start | Finish) -> None:
        """A failure waits for `close`, so that a full disk does not stop a kernel halfway."""
        if self._error is None:
            raw = content if isinstance(content, bytes) else msgspec.msgpack.encode(content)
            payload = self._compressor.compress(raw)
            try:
                self._file.write(_FRAME.pack(kind, len(payload), zlib.crc32(payload, kind)) + payload)
            except OSError as error:
                self._error = error

    def close(self) -> None:
        self.write(FrameKind.END, b"")
        try:
            self._file.close()
            if self._error is not None:
                raise self._error
            inherit_access(self._draft, self._path)
            self._draft.replace(self._path)
        except OSError as error:
            raise self._unwritable(error) from None
        finally:
            self.abandon()

    def abandon(self) -> None:
        with suppress(OSError):
            self._staging.close()

    def _unwritable(self, error: OSError) -> EngineError:
        return EngineError(f"Cannot write the trace {self._path}: {error.strerror}.")


def damaged(what: str) -> EngineError:
    return EngineError(f"The trace is damaged ({what}); record it again.")


def read_frames(path: Path) -> Iterator[tuple[FrameKind, bytes]]:
    """Every frame before the last. Raises EngineError unless the whole file is sound."""
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            if file.read(len(TRACE_MAGIC)) != TRACE_MAGIC:
                raise EngineError("The file is not a trace.")
            (version,) = _VERSION.unpack(_exactly(file, _VERSION.size, size))
            if version != VERSION:
                raise EngineError("The trace was written by another version of wavesan; record it again.")
            while (frame := _read_frame(file, size))[0] is not FrameKind.END:
                yield frame
            if file.tell() != size:
                raise damaged("something follows its end")
    except OSError as error:
        raise EngineError(f"Cannot read the trace: {error.strerror}.") from None


def _exactly(file: BinaryIO, count: int, size: int) -> bytes:
    data = file.read(count) if file.tell() + count <= size else b""
    if len(data) != count:
        raise damaged("it is cut short")
    return data


def _read_frame(file: BinaryIO, size: int) -> tuple[FrameKind, bytes]:
    where = f"at byte {file.tell():,}"
    number, length, checksum = _FRAME.unpack(_exactly(file, _FRAME.size, size))
    payload = _exactly(file, length, size)
    if zlib.crc32(payload, number) != checksum:
        raise damaged(f"the checksum {where} is wrong")
    try:
        kind = FrameKind(number)
        if (
            not 0
            <= zstandard.frame_content_size(payload)
            <= (OBJECT_BYTES if kind is FrameKind.CODE else _LARGEST)
        ):
            raise damaged(f"the frame {where} is too large")
        return kind, zstandard.decompress(payload)
    except (ValueError, zstandard.ZstdError):
        raise damaged(f"the frame {where} cannot be read") from None

"""The manifest in a patched object, which names its original and maps each instruction to its copy."""

from __future__ import annotations

import hashlib
import struct
import sys
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from enum import StrEnum
from functools import cached_property, partial
from itertools import accumulate
from operator import call
from typing import TYPE_CHECKING

import msgspec
import zstandard

from patcher.spool import OnDemand, chunks

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

VERSION = 1
SECTION = ".wavesan.manifest"

_MAGIC = b"WAVESAN\0"
_HEADER = struct.Struct("<8sI")
_LARGEST = 1 << 31


class ManifestError(Exception):
    """A manifest is damaged or of another version; the message is one sentence for the user."""


class RegisterSource(StrEnum):
    """Where the probes' registers came from, cheapest first."""

    DEAD = "dead"  # registers that held nothing
    GROWN = "grown"  # a larger descriptor
    SPARE = "spare"  # live registers, kept meanwhile in free AGPRs and in lanes of a free VGPR
    SCRATCH = "scratch"  # live registers, kept meanwhile in scratch memory


class Change(StrEnum):
    """How an instruction differs from the original. A direct branch's new displacement is not listed."""

    # An s_setpc_b64 or s_swappc_b64 with one target is now an s_branch or s_call_b64 to its copy.
    DIRECT = "direct"
    # One with several is now a chain of comparisons that ends in a trap.
    CHAIN = "chain"
    # The kernel's stack pointer starts higher, above the spill area.
    STACK = "stack"
    # The spill area is below the frame, so a scratch instruction's offset is larger by the area's size.
    SHIFTED = "shifted"
    # Injected faults.
    REPLACED = "replaced"
    DELETED = "deleted"


class Home(msgspec.Struct, frozen=True, array_like=True):
    """Where one tuple of per-wave state lives between probes.

    It is in `count` registers from number `register`, or in that many dwords of scratch from byte
    `scratch`. Scalar state with a `lane` is in `count` lanes of that one register or dword.
    """

    name: str
    count: int
    register: int | None = None
    scratch: int | None = None
    lane: int | None = None


class KernelMap(msgspec.Struct, frozen=True, dict=True):
    """One kernel's own copy of all the code that it reaches.

    The copy is a prologue from `entry`, and then a group for each original instruction, in the
    original's order. Group i has its before-probe from `starts[i]`, the instruction itself from
    `places[i]`, and its after-probe from `afters[i]`; it ends where the next group, an island or
    `end` begins. Branches lead to starts.
    """

    name: str
    entry: int
    end: int
    packed: tuple[bytes, bytes, bytes, bytes]  # the four columns, made by `pack`
    changes: dict[int, Change] = {}  # by original address
    islands: tuple[tuple[int, int], ...] = ()  # (address, size) of runs of s_branch that relay far branches
    homes: tuple[Home, ...] = ()
    spill_area: tuple[int, int] = (0, 0)  # (offset, size) in each lane's scratch
    tool_registers: bytes = b""  # see `tool_mask`
    rungs: tuple[RegisterSource, ...] = ()  # under the name that manifests store
    data: bytes = b""  # the instrumenter's own

    @staticmethod
    def pack(
        originals: ArrayLike, starts: ArrayLike, places: ArrayLike, afters: ArrayLike
    ) -> tuple[bytes, bytes, bytes, bytes]:
        """Differences, which compress to next to nothing."""
        import numpy as np  # noqa: PLC0415 (start-up: reading a manifest does not need it)

        columns = np.array([originals, starts, places, afters], np.int64)
        columns[2:] -= columns[1:3]
        columns[:2, 1:] -= columns[:2, :-1]
        first, second, third, fourth = (column.tobytes() for column in columns.astype("<u4"))
        return first, second, third, fourth

    def moved(self, distance: int) -> KernelMap:
        """The map of the same copy, that many bytes further on."""
        originals, starts, places, afters = self.packed
        starts = (int.from_bytes(starts[:4], "little") + distance).to_bytes(4, "little") + starts[4:]
        return msgspec.structs.replace(
            self,
            entry=self.entry + distance,
            end=self.end + distance,
            packed=(originals, starts, places, afters),
            islands=tuple((address + distance, size) for address, size in self.islands),
        )

    @cached_property
    def originals(self) -> Sequence[int]:
        """Each instruction's address in the original, rising."""
        return array("q", accumulate(_numbers(self.packed[0])))

    @cached_property
    def starts(self) -> Sequence[int]:
        return array("q", accumulate(_numbers(self.packed[1])))

    @cached_property
    def places(self) -> Sequence[int]:
        return array("q", map(int.__add__, self.starts, _numbers(self.packed[2])))

    @cached_property
    def afters(self) -> Sequence[int]:
        return array("q", map(int.__add__, self.places, _numbers(self.packed[3])))

    @property
    def tool_mask(self) -> int:
        """The registers that probes write and the original never uses."""
        return int.from_bytes(self.tool_registers, "little")

    def index(self, original: int) -> int:
        """The group of the instruction at an original address. Raises KeyError."""
        index = bisect_left(self.originals, original)
        if index == len(self.originals) or self.originals[index] != original:
            raise KeyError(original)
        return index

    def start_of(self, original: int) -> int:
        return self.starts[self.index(original)]

    def place_of(self, original: int) -> int:
        return self.places[self.index(original)]

    def original_of(self, patched: int) -> int:
        """The instruction whose group holds a patched address; the first one for the prologue."""
        return self.originals[max(0, bisect_right(self.starts, patched) - 1)]


class Manifest(msgspec.Struct, frozen=True, dict=True):
    input_hash: str  # SHA-256 of the original, in hexadecimal
    input_size: int
    engine: str
    abi_version: int
    trace_version: int
    mutant: bool  # it has injected faults and watches nothing, so it counts as an original
    kernels: Sequence[KernelMap]  # those that were patched, by rising address
    undo: tuple[tuple[int, bytes], ...]  # (file offset, original bytes) of all that was changed in place

    def kernel(self, name: str) -> KernelMap | None:
        return self._by_name.get(name)

    def kernel_at(self, patched: int) -> KernelMap | None:
        index = bisect_right(self.kernels, patched, key=lambda kernel: kernel.entry) - 1
        return self.kernels[index] if index >= 0 and patched < self.kernels[index].end else None

    def original_of(self, patched: int) -> int:
        """Any code address as the original has it. Code that was not copied has kept its address."""
        kernel = self.kernel_at(patched)
        return patched if kernel is None else kernel.original_of(patched)

    def restore(self, patched: bytes) -> bytes:
        """The original object, from the patched one alone."""
        return b"".join(self.restored_parts(patched))

    def restored_parts(self, patched: bytes) -> Iterator[bytes | bytearray]:
        """The same in parts. After the last it raises ManifestError if they are not the original."""
        digest, size = hashlib.sha256(), min(self.input_size, len(patched))
        for part in chunks(patched, self.undo, size):
            digest.update(part)
            yield part
        fits = all(0 <= offset <= size - len(content) for offset, content in self.undo)
        if not fits or digest.hexdigest() != self.input_hash:
            raise ManifestError("The patched object was changed after patching; patch the original again.")

    def encode(self) -> bytes:
        # The encoder asks for one map at a time.
        maps = [partial(self.kernels.__getitem__, index) for index in range(len(self.kernels))]
        plain = msgspec.msgpack.encode(msgspec.structs.replace(self, kernels=maps), enc_hook=call)
        body = zstandard.ZstdCompressor(level=1, write_checksum=True).compress(plain)
        return _HEADER.pack(_MAGIC, VERSION) + body

    @cached_property
    def _by_name(self) -> dict[str, KernelMap]:
        return {kernel.name: kernel for kernel in self.kernels}


class _Outline(Manifest, frozen=True):
    kernels: list[msgspec.Raw]  # type: ignore[assignment]  # only for decoding


def decode_manifest(section: bytes, *, on_demand: bool = False) -> Manifest:
    """`on_demand` halves the memory, and decodes a kernel's map each time that it is asked for."""
    damaged = ManifestError("The patched object's manifest is damaged; patch the original again.")
    if len(section) < _HEADER.size or not section.startswith(_MAGIC):
        raise damaged
    _, version = _HEADER.unpack_from(section)
    if version != VERSION:
        raise ManifestError(
            f"The object's manifest has version {version}, not {VERSION}; patch the original again."
        )
    body = section[_HEADER.size :]
    try:
        if not 0 <= zstandard.frame_content_size(body) <= _LARGEST:
            raise damaged
        outline = msgspec.msgpack.decode(zstandard.decompress(body), type=_Outline)
        raws, decode = outline.kernels, msgspec.msgpack.Decoder(KernelMap).decode
        maps = (
            OnDemand(len(raws), lambda index: decode(raws[index])) if on_demand else tuple(map(decode, raws))
        )
        for kernel in maps:
            sizes = {len(column) for column in kernel.packed}
            if len(sizes) != 1 or 0 in sizes or sizes.pop() % 4:
                raise damaged
    except (zstandard.ZstdError, msgspec.DecodeError) as error:
        raise damaged from error
    fields = msgspec.structs.asdict(outline)
    fields["kernels"] = maps
    return Manifest(**fields)


def read_manifest(data: bytes, *, on_demand: bool = False) -> Manifest | None:
    """The manifest of a code object, or None if it was never patched. Raises ManifestError."""
    section = _find_section(data)
    return None if section is None else decode_manifest(section, on_demand=on_demand)


def _find_section(data: bytes) -> bytes | None:
    wanted = SECTION.encode() + b"\0"
    try:
        (table,) = struct.unpack_from("<Q", data, 0x28)
        count, names_index = struct.unpack_from("<HH", data, 0x3C)
        headers = [struct.unpack_from("<I20xQQ", data, table + 64 * index) for index in range(count)]
        names = headers[names_index][1]
        for name, offset, size in headers:
            if data[names + name : names + name + len(wanted)] == wanted:
                return data[offset : offset + size]
    except (struct.error, IndexError, OverflowError):
        # Whoever reads the object as a whole says what is wrong with it.
        return None
    return None


def _numbers(column: bytes) -> array[int]:
    words = array("I", column)
    if sys.byteorder == "big":
        words.byteswap()
    return words

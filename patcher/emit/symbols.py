"""Symbol tables with moved and added symbols, and the hash tables that go with them."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass

from cdna.codeobject import elf

_PROTECTED = 3


@dataclass(frozen=True)
class SymbolPlace:
    section: int
    address: int
    size: int


def moved_symbols(table: bytes, moved: Mapping[int, SymbolPlace]) -> bytes:
    """`moved` is by index."""
    rows = bytearray(table)
    for index, place in moved.items():
        name, info, other, *_ = elf.SYMBOL.unpack_from(rows, index * elf.SYMBOL.size)
        elf.SYMBOL.pack_into(rows, index * elf.SYMBOL.size, name, info, other, *astuple(place))
    return bytes(rows)


def with_variable(
    table: bytes, strings: bytes, index: int, name: str, place: SymbolPlace
) -> tuple[bytes, bytes]:
    """A table and its strings, with an exported variable put in at an index."""
    row = elf.SYMBOL.pack(len(strings), elf.STB_GLOBAL << 4 | elf.STT_OBJECT, _PROTECTED, *astuple(place))
    at = index * elf.SYMBOL.size
    return table[:at] + row + table[at:], strings + name.encode() + b"\0"


def is_extensible(kind: int, table: bytes, count: int) -> bool:
    """Whether a hash table of either kind has room for `count` symbols, and leads to no others."""
    words = struct.unpack_from(f"<{len(table) // 4}I", table) + (0,) * 3
    if kind == elf.SHT_HASH:
        end = 2 + words[0] + count
        return 4 * end <= len(table) and all(index < count for index in words[2:end])
    bucket_count, first, bloom_count = words[:3]
    start = 4 + 2 * bloom_count
    fits = 0 < first <= count and 4 * (start + bucket_count + count - first) <= len(table)
    leads_in = all(not index or first <= index < count for index in words[start : start + bucket_count])
    return bool(bucket_count and bloom_count) and fits and leads_in


def extend_gnu_hash(table: bytes, count: int, name: str) -> tuple[bytes, int]:
    """A DT_GNU_HASH table of `count` symbols with one more, and the index that this one must have.

    The symbols of a bucket are adjacent, and the low bit of a chain's word marks the last of them.
    """
    bucket_count, first, bloom_count, shift = struct.unpack_from("<4I", table)
    blooms = list(struct.unpack_from(f"<{bloom_count}Q", table, 16))
    words = list(struct.unpack_from(f"<{bucket_count + count - first}I", table, 16 + 8 * bloom_count))
    buckets, chains = words[:bucket_count], words[bucket_count:]
    value = _gnu_hash(name.encode())
    blooms[value // 64 % bloom_count] |= 1 << value % 64 | 1 << (value >> shift) % 64
    own = value % bucket_count
    index = buckets[own] or count
    chains.insert(index - first, value & ~1 | (not buckets[own]))
    buckets = [start + (start > index) for start in buckets]
    buckets[own] = index
    return table[:16] + struct.pack(f"<{bloom_count}Q", *blooms) + _words([*buckets, *chains]), index


def extend_sysv_hash(table: bytes, index: int, name: str) -> bytes:
    """A DT_HASH table with a symbol put in at an index."""
    bucket_count, chain_count = struct.unpack_from("<II", table)
    words = [
        each + (each >= index) for each in struct.unpack_from(f"<{bucket_count + chain_count}I", table, 8)
    ]
    buckets, chains = words[:bucket_count] or [0], words[bucket_count:]
    own = _sysv_hash(name.encode()) % len(buckets)
    chains.insert(index, buckets[own])
    buckets[own] = index
    return _words([len(buckets), len(chains), *buckets, *chains])


def _words(values: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(values)}I", *values)


def _sysv_hash(name: bytes) -> int:
    value = 0
    for byte in name:
        value = (value << 4) + byte
        value = (value ^ value >> 24 & 0xF0) & 0x0FFFFFFF
    return value


def _gnu_hash(name: bytes) -> int:
    value = 5381
    for byte in name:
        value = value * 33 + byte & 0xFFFFFFFF
    return value

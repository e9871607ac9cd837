"""The host's side of the probe ABI: the table through which a dispatch finds its tool buffer."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass

VERSION = 1

TABLE_SYMBOL = "__wavesan_table"
SLOTS = 255
HEADER = struct.Struct("<II8x")  # slots armed; waves that found every armed slot taken
SLOT = struct.Struct("<QQ")  # the key of the dispatch that claimed it, or 0; its buffer's address
TABLE_SIZE = HEADER.size + SLOTS * SLOT.size


@dataclass(frozen=True)
class Claims:
    """What the dispatches since the table was armed have done with it."""

    keys: tuple[int, ...]  # for each armed slot, the key of its dispatch; 0 if none claimed it
    missed: int  # waves that ran with a null buffer because no slot was left


def armed_table(buffers: Sequence[int]) -> bytes:
    """What to write at the table's address, while no kernel of the module runs, to offer these buffers."""
    if len(buffers) > SLOTS:
        raise ValueError(f"The table has {SLOTS} slots, too few for {len(buffers)} buffers.")
    # Waves look for their key in the first slot before they count the armed ones, so it is always cleared.
    return HEADER.pack(len(buffers), 0) + b"".join(SLOT.pack(0, address) for address in buffers or [0])


def read_claims(table: bytes) -> Claims:
    armed, missed = HEADER.unpack_from(table)
    slots = table[HEADER.size : HEADER.size + armed * SLOT.size]
    return Claims(tuple(key for key, _ in SLOT.iter_unpack(slots)), missed)


def dispatch_key(packet_address: int, dispatch_id: int) -> int:
    """The key that a dispatch claims its slot with.

    Packets are 64 bytes long and addresses 48 bits wide. That leaves 22 bits for the id, which tells
    apart the dispatches that use one place in a queue.
    """
    return packet_address >> 6 | (dispatch_id & 0x3FFFFF) << 42

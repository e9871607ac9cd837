"""The poison that is kept for waves, workgroups and threads: the bits that depend on unwritten memory."""

from enum import IntEnum
from typing import Annotated

from cdna.emulator.core.layout import DATA_ROWS, REGISTERS, RegisterSet
from cdna.emulator.observer import Handle
from cdna.emulator.state import Row, Wave
from cdna.native import Array, Struct, inline, u32, u64

COMPUTED = 1  # in an origin, whose site is a multiple of 4: the value has been through arithmetic


class Use(IntEnum):
    ADDRESS = 0
    BRANCH = 1
    STORE = 2


class Transfer(Struct):
    """The poison of the rows that a memory instruction loads or stores."""

    bits: Annotated[Array[Row], DATA_ROWS]
    origins: Annotated[Array[Row], DATA_ROWS]  # 0 unless it goes to or comes from scratch
    present: u64  # the rows are valid only then


class _WavePoison(Struct):
    bits: Wave  # the shadow wave's registers xor the wave's; only poisoned rows are valid
    poisoned: RegisterSet
    computed: Annotated[Array[u64], REGISTERS]  # lanes whose poison went through arithmetic
    origins: Annotated[Array[u64], REGISTERS]  # the site that read the unwritten LDS
    in_scratch: u64


class _GroupPoison(Struct):
    has_shadow: u32


class _ThreadPoison(Struct):
    shadow_wave: Wave
    returned: Annotated[Array[Row], DATA_ROWS]  # by an atomic on the shadow LDS
    loaded: Transfer
    stored: Transfer


# The LDS plane is a copy in which unwritten bytes differ. The scratch planes hold poison and its origins.
HANDLE = Handle(_WavePoison, _GroupPoison, _ThreadPoison, lds_planes=1, scratch_planes=2)


@inline
def open_transfer(transfer: Transfer) -> None:
    if not transfer.present:
        transfer.present = 1
        for row in range(DATA_ROWS):
            transfer.bits[row], transfer.origins[row] = 0, 0

"""The report buffer, in which probes that check on the device record the sites that ran and their hits.

Probes reach it through the buffer descriptor `{book}`. When no host is attached the descriptor has no
records, so the hardware drops every store and probes need no test. `{who}` is the wave: its workgroup's
flat index times 16, plus its own. `{dice}` is odd, and differs from wave to wave and from seed to seed.
Patch manifests store these three names.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from cdna.device import Allocation, Device, Launch
from cdna.isa import Unit, registers
from engines.sites import Role, Site, Sites
from patcher.probes import sgprs

# What the host writes: the seed, the grid's width and height in workgroups, the buffer's size,
# the workgroup's LDS in bytes, and a spare word. An engine's own settings may follow.
_HEADER = struct.Struct("<5I4x")
GRID, LDS_BYTES = 4, 16
ACCESSES = 128  # u64: how many accesses waves have made, counted as they end
ENGINE_COUNTER = 256  # u32
_MARKS = 384

# A hit holds how often its site found a conflict, and then of the first time: the wave, the address, the
# other wave, and the engine's word for the other access.
_HIT = struct.Struct("<2I8xQ2I")
HIT_BYTES = _HIT.size
_HITS_A_SITE = 2

WAVE_BITS = 4
WORKGROUPS_MAX = 1 << 32 - WAVE_BITS

STATE = {"book": sgprs(4), "who": sgprs(), "accesses": sgprs()}
TEMPORARIES = {"r": sgprs(4)}
NEXT_RANDOM = "s_mul_i32 {dice}, {dice}, 0x2c9277b5"

RAW_BUFFER = 0x20000  # a descriptor's fourth dword: the data format is 32 bits


def identify(width: str, height: str) -> list[str]:
    """Sets `{who}`, from the grid's size in workgroups."""
    return [
        f"s_mul_i32 {{who}}, {{workgroup_z}}, {height}",
        "s_add_u32 {who}, {who}, {workgroup_y}",
        f"s_mul_i32 {{who}}, {{who}}, {width}",
        "s_add_u32 {who}, {who}, {workgroup_x}",
        "s_lshl4_add_u32 {who}, {who}, {wave}",
    ]


OPEN = [
    "s_mov_b64 {book[0:1]}, {buffer}",
    "s_cmp_eq_u64 {buffer}, 0",
    f"s_cselect_b32 {{book[2]}}, 0, {_HEADER.size}",
    f"s_mov_b32 {{book[3]}}, {RAW_BUFFER}",
    "s_buffer_load_dwordx4 {r}, {book}, 0",
    "s_waitcnt lgkmcnt(0)",
    "s_mov_b32 {book[2]}, {r[3]}",
    *identify("{r[1]}", "{r[2]}"),
    "s_mov_b32 {accesses}, 0",
]
# Right after OPEN, for an engine that needs random numbers.
RANDOM_STATE = {"dice": sgprs()}
SEED_RANDOM = [
    "s_mul_i32 {dice}, {who}, 0x9e3779b9",
    "s_add_u32 {dice}, {dice}, {r[0]}",
    "s_lshr_b32 {r[0]}, {dice}, 15",
    "s_xor_b32 {dice}, {dice}, {r[0]}",
    "s_mul_i32 {dice}, {dice}, 0x85ebca6b",
    "s_or_b32 {dice}, {dice}, 1",
]
CLOSE = [
    "s_mov_b32 {r[0]}, {accesses}",
    "s_mov_b32 {r[1]}, 0",
    f"s_buffer_atomic_add_x2 {{r[0:1]}}, {{book}}, {ACCESSES}",
    "s_waitcnt lgkmcnt(0)",
    "s_dcache_wb",
]


def keep_hit(label: str = "kept") -> list[str]:
    """Counts a hit at the offset in `{k[0]}`, and keeps the details in `{r}` if it is the first."""
    return [
        "s_mov_b32 {k[1]}, 1",
        "s_buffer_atomic_add {k[1]}, {book}, {k[0]} glc",
        "s_waitcnt lgkmcnt(0)",
        "s_cmp_eq_u32 {k[1]}, 0",
        f"s_cbranch_scc0 {label}",
        "s_buffer_store_dword {who}, {book}, {k[0]} offset:4",
        "s_buffer_store_dwordx4 {r}, {book}, {k[0]} offset:16",
        "s_waitcnt lgkmcnt(0)",
        "s_dcache_wb",
        f"{label}:",
    ]


# Every wave stores the same value in a mark, so that is no race.
_MARK = ["s_mov_b32 {k[0]}, {run_mark}", "s_buffer_store_dword {k[0]}, {book}, {k[0]}"]


class Hit(NamedTuple):
    site: Site
    slot: int  # which of the site's hits it is
    times: int
    who: int
    address: int  # in LDS, if the top bit is set, and then only the low half counts
    other: int
    word: int

    @property
    def in_lds(self) -> bool:
        return self.address >> 63 == 1


@dataclass(frozen=True)
class Run:
    """Sites that always execute together, under one EXEC. The leader's probe marks and counts them all."""

    leader: Site
    sites: tuple[Site, ...]

    @cached_property
    def accesses(self) -> list[Site]:
        return [site for site in self.sites if site.touches_memory and site.role is not Role.KERNARG]

    @property
    def lines(self) -> list[str]:
        """They use the constants `run_mark` and `run_accesses`."""
        if not self.accesses:
            return _MARK
        lines = [*_MARK, "s_add_u32 {accesses}, {accesses}, {run_accesses}"]
        if any(site.instruction.unit is Unit.SMEM for site in self.accesses):
            return lines
        return ["s_cbranch_execz counted", *lines, "counted:"]


class ReportBuffer:
    """The layout for one kernel. The engine's own tables begin at `end`."""

    def __init__(self, sites: Sites) -> None:
        self.sites = [site for site in sites if site.address in sites.watched]
        self.index = {site.address: index for index, site in enumerate(self.sites)}
        self.runs = {run.leader.address: run for run in _runs(sites)}
        self.hits_at = _aligned(_MARKS + 4 * len(self.sites))
        self.end = _aligned(self.hits_at + _HITS_A_SITE * HIT_BYTES * len(self.sites))

    def allocate(self, device: Device, launch: Launch, seed: int, table_bytes: int = 0) -> Allocation:
        """A blank report buffer for one dispatch, followed by the engine's tables."""
        size = self.end + table_bytes
        allocation = device.allocate(size, "wavesan report buffer")
        width, height, _ = launch.workgroups
        # Waves add the seed to a multiple of their own number, so near seeds must not stay near.
        scrambled = seed * 0x9E3779B97F4A7C15 >> 32 & 0xFFFFFFFF
        lds_bytes = launch.kernel.descriptor.group_segment_fixed_size + launch.lds
        device.write(allocation.address, _HEADER.pack(scrambled, width, height, size, lds_bytes))
        return allocation

    def constants(self, site: Site) -> dict[str, int]:
        """`site_hits` is the offset of the site's first hit."""
        index = self.index[site.address]
        found = {"site_hits": self.hits_at + _HITS_A_SITE * HIT_BYTES * index}
        if run := self.runs.get(site.address):
            found |= {"run_mark": _MARKS + 4 * index, "run_accesses": len(run.accesses)}
        return found

    def executed(self, data: bytes) -> frozenset[int]:
        runs = (run for run in self.runs.values() if _word(data, self.constants(run.leader)["run_mark"]))
        return frozenset(site.address for run in runs for site in run.sites)

    def hits(self, data: bytes) -> Iterator[Hit]:
        area = data[self.hits_at : self.hits_at + _HITS_A_SITE * HIT_BYTES * len(self.sites)]
        for index, fields in enumerate(_HIT.iter_unpack(area)):
            if fields[0]:
                yield Hit(self.sites[index // _HITS_A_SITE], index % _HITS_A_SITE, *fields)


def accesses(data: bytes) -> int:
    return int.from_bytes(data[ACCESSES : ACCESSES + 8], "little")


def engine_counter(data: bytes) -> int:
    return _word(data, ENGINE_COUNTER)


def _word(data: bytes, offset: int) -> int:
    return int.from_bytes(data[offset : offset + 4], "little")


def _aligned(offset: int) -> int:
    return -(-offset // 128) * 128


def _runs(sites: Sites) -> Iterator[Run]:
    for block in sites.graph.blocks:
        found: list[Site] = []
        for address, instruction in block:
            if address in sites.watched:
                found.append(sites.at[address])
            if found and (instruction.writes & registers.EXEC_MASK or address == block.last):
                yield Run(found[0], tuple(found))
                found = []

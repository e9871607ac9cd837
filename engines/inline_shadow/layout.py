"""The layout of one kernel's shadow memory, which follows its report buffer.

Each dword of memory has a *row*; in LDS each 8 or 16 bytes do, if some use never takes them apart. A row
has a *plane* for each use that the kernel makes of that space. A plane has a cell for each of its granules,
which are as narrow as its narrowest access, so an aligned access covers a cell whole. A cell is two 64-bit
keys that only ever rise, by atomic maximum:

    clock << 32 | wave << 28 | counter << 26 | operation << site_bits | site

A wave's *clock* is its workgroup's index, shifted up, plus one, plus the barriers that it has passed. In LDS
a key has the last clock at which an access of its kind may still be in flight. The second key has the wave
inverted, and in global memory the workgroup too. So of any number of accesses, the two keys keep two
different parties. A row ends with a mirror of what stores last wrote there, so that equal stores are no race.
The plane of a plain store also has *third keys*, for a store whose value has since been replaced by another.
They are as narrow as the kernel's narrowest store.

In global memory, an aligned plain load of 16 bytes may enter one *wide* cell in place of its four. These
follow the rows of their page, with a *mark* that every access sets which conflicts with such a load. While a
page has no mark, the load need look at no row.

A misaligned access *splits* the cells that it touches: it sets the top bit of their first keys, which sends
all later accesses there to *fine* rows, one for each byte. The keys from before the split still count.

Global memory is shadowed by pages, each of which claims a frame in a directory, as do pages of fine rows.
LDS is shadowed by slots, which workgroups take in turn; a later workgroup's keys outrank an earlier one's,
so nothing is ever cleared.
"""

import math
import struct
from dataclasses import dataclass
from enum import IntEnum, IntFlag
from functools import cached_property

from cdna.device import Allocation, Device, Launch
from cdna.events import Space
from cdna.isa import Unit
from engines.inline_shadow.flights import LONGEST, CompletionCounter, barriers_crossed, counter_of
from engines.inline_shadow.rows import WIDE, WIDE_CELLS, rows_for
from engines.inline_shadow.steps import Steps
from engines.inline_shadow.touches import PLAIN_LOAD, SpaceAccess, touches_of
from engines.patching.report_buffer import WAVE_BITS, ReportBuffer
from engines.sites import Class, Site, Sites

WAVE_SHIFT, COUNTER_SHIFT = 28, 26
WAVE_MASK = 0xF << WAVE_SHIFT
_FEWEST_SITE_BITS = 7
SPLIT = 1 << 31  # in a key's clock

PAGE_SHIFT = 16
FINE_PAGE_SHIFT = 19
FINE_PAGES = 0xF << 28  # their numbers lie above those of the 47-bit address space
TRIES = 64  # frames that a page looks at before it gives up
_TAIL_ROWS = 4  # for an access that starts in LDS and ends outside
_BYTES_MAX = 23 << 27  # under the offset that switches a lane off
_SLOTS_MAX = 1 << 13
_FEW_FRAMES = 64  # past which one call that clears everything is better than one for each

# Before its rows a slot has: the highest workgroup that has used it, and the highest that has read a flag,
# both plus one; the clock of each wave's latest write of a flag; and for odd and even clocks, each wave's
# clock and what it had retired on each counter, and the least that any had. These count back from the rows.
OWNER, HEARD, TOLD, PUBLISHED, SETTLED, _SLOT_HEAD = 1024, 896, 832, 768, 256, 1024
PUBLICATION_BYTES = 16
# And before those, if any wave needs them, the tables of `vector_clock`: three for each wave, and two pairs
# of twice the size that the workgroup shares.
TABLE_BYTES = 16 << WAVE_BITS
SHARED_TABLES = _SLOT_HEAD + 8 * TABLE_BYTES
OWN_TABLES = SHARED_TABLES + (3 * TABLE_BYTES << WAVE_BITS)

# In the header of the report: the bits of a clock that hold the workgroup, the number of slots, the size of
# one, the offset of the first one's rows, and the reciprocal of their number.
SETTINGS, RECIPROCAL = 32, 48
_SETTINGS = struct.Struct("<5I")
WORKGROUPS_MAX = 1 << 24

# A site's hits: a race, and a conflict that a flag may have ordered.
RACE, UNDECIDED = range(2)


class Lack(IntEnum):
    """What two accesses to global memory lack. In a hit it stands in place of the key's counter."""

    ORDER = 0
    WAIT = 1
    RELEASE = 2
    ACQUIRE = 3


class Trouble(IntFlag):
    """Why some accesses went unchecked; the bits are in the report buffer's counter."""

    NO_FRAME = 1
    SLOT_TAKEN = 2
    CLOCK_FULL = 4


def _is_scalar(site: Site) -> bool:
    return site.instruction.unit is Unit.SMEM


@dataclass(frozen=True)
class Paths:
    """Which accesses to global memory may take different paths, so that a barrier alone is no order."""

    is_split: bool  # tgsplit mode: any two
    scalar_reads: bool
    scalar_writes: bool
    scalars_linger: bool  # a scalar load may be in flight at a barrier

    @property
    def differ(self) -> bool:
        return self.is_split or self.scalar_reads or self.scalar_writes

    def matter_to(self, site: Site) -> bool:
        """Whether this site may be the later of two such accesses."""
        if self.is_split or self.scalar_writes or _is_scalar(site):
            return self.differ
        return self.scalars_linger and site.kind is not Class.LOAD


class Shadow:
    def __init__(self, sites: Sites) -> None:
        self.sites, self.report = sites, ReportBuffer(sites)
        # In steps, so that kernels of about one size share their probes.
        self.site_bits = max(_FEWEST_SITE_BITS, (len(self.report.sites).bit_length() + 1) // 3 * 3 + 1)
        self.operation_bits = COUNTER_SHIFT - self.site_bits
        flights = {
            site.address: barriers_crossed(sites, site)
            for site in self.report.sites
            if site.touches_memory and (site.may_touch_lds or (site.access and site.access.to_lds))
        }
        self.unbounded = {address for address, barriers in flights.items() if barriers == LONGEST}
        made = [
            (site, touch)
            for site in self.report.sites
            for touch in touches_of(site, bool(flights.get(site.address)), site.address in sites.volatile)
        ]
        self.rows = {
            space: rows_for(
                space, {(each, flights.get(site.address, 0)) for site, each in made if each.space is space}
            )
            for space in Space
        }
        self._touches = [(site, touch) for site, touch in made if self.rows[touch.space].shadows(touch)]
        self.has_wide = any(self.is_wide(touch) for _, touch in self._touches)
        self.steps = Steps(self.rows, {touch for _, touch in self._touches}, self.report.end, self.has_wide)
        fine_page = (1 << FINE_PAGE_SHIFT) + max((rows.unit + 1) * rows.size for rows in self.rows.values())
        self.page_mark = (1 << PAGE_SHIFT) // 4 * self.rows[Space.GLOBAL].size  # its offset in the frame
        page = self.page_mark + (WIDE_CELLS + (1 << PAGE_SHIFT)) * self.has_wide
        self.frame_bytes = _aligned(max(page, fine_page))
        self._slot_head = OWN_TABLES if self.paths.differ else _SLOT_HEAD
        share = _BYTES_MAX // 2 if self.rows[Space.LDS].planes else _BYTES_MAX - _SLOTS_MAX * self._slot_head
        self.frames = share // self.frame_bytes - TRIES if self._touches else 0
        self.directory_at = self.steps.end
        self.frames_at = _aligned(self.directory_at + 4 * (self.frames + TRIES))
        self._slots_at = self.frames_at + (self.frames + TRIES if self.frames else 0) * self.frame_bytes

    @cached_property
    def touches(self) -> dict[int, list[SpaceAccess]]:
        """By site, those that something in the kernel may conflict with."""
        found: dict[int, list[SpaceAccess]] = {}
        for site, touch in self._touches:
            found.setdefault(site.address, []).append(touch)
        return found

    @cached_property
    def paths(self) -> Paths:
        sites = [site for site, touch in self._touches if touch.space is Space.GLOBAL]
        reads = [site for site in sites if _is_scalar(site) and site.kind is Class.LOAD]
        return Paths(
            bool(sites and self.sites.graph.kernel.descriptor.tg_split),
            bool(reads),
            any(_is_scalar(site) and site.kind is not Class.LOAD for site in sites),
            any(barriers_crossed(self.sites, site) for site in reads),
        )

    def is_wide(self, touch: SpaceAccess) -> bool:
        is_plain = touch.space is Space.GLOBAL and touch.use == PLAIN_LOAD
        return is_plain and touch.width == WIDE and self.rows[touch.space].shadows(touch)

    def meets_wide(self, touch: SpaceAccess) -> bool:
        """Whether it must mark its page and look at the wide cells."""
        uses = (use for use in (touch.use, touch.torn) if use)
        return (
            self.has_wide and touch.space is Space.GLOBAL and any(use.conflicts(PLAIN_LOAD) for use in uses)
        )

    @cached_property
    def lingers(self) -> bool:
        """Whether any access to LDS may be in flight at a barrier."""
        return any(touch.use.lingers for _, touch in self._touches)

    def counter(self, site: Site, touch: SpaceAccess) -> CompletionCounter:
        """The one that its key names. Even their own wave must wait for direct loads."""
        is_counted = (
            self.paths.differ if touch.space is Space.GLOBAL else touch.use.lingers or touch.is_delivery
        )
        return counter_of(site, self.sites) if is_counted else CompletionCounter.NONE

    @cached_property
    def counters(self) -> dict[Space, frozenset[CompletionCounter]]:
        """Those that the keys of each space may name."""
        named = {(touch.space, self.counter(site, touch)) for site, touch in self._touches}
        return {space: frozenset(each for at, each in named if at is space and each) for space in Space}

    @cached_property
    def settling(self) -> CompletionCounter:
        """The counter of all that lingers in LDS, if there is just one."""
        found = {self.counter(site, touch) for site, touch in self._touches if touch.use.lingers}
        return found.pop() if len(found) == 1 else CompletionCounter.NONE

    def allocate(self, device: Device, launch: Launch) -> Allocation:
        workgroups, rows = math.prod(launch.workgroups), self.rows[Space.LDS]
        lds_rows = (launch.kernel.descriptor.group_segment_fixed_size + launch.lds) // rows.unit + _TAIL_ROWS
        slot_bytes = _aligned(self._slot_head + lds_rows * rows.size)
        slots = min(workgroups, _SLOTS_MAX, (_BYTES_MAX - self._slots_at) // slot_bytes)
        end = self._slots_at + slots * slot_bytes
        allocation = self.report.allocate(device, launch, 0, end - self.report.end)
        workgroup_bits, rows_at = -1 << clock_shift(launch) & SPLIT - 1, self._slots_at + self._slot_head
        settings = _SETTINGS.pack(workgroup_bits, slots, slot_bytes, rows_at, 0xFFFFFFFF // slots)
        device.write(allocation.address + SETTINGS, settings)
        device.write(allocation.address + self.report.end, self.steps.table)
        return allocation

    def written(self, device: Device, allocation: Allocation) -> list[range]:
        """All but the frames that no page has claimed, which are nearly all of it in a small launch."""
        directory = device.read(allocation.address + self.directory_at, self.frames_at - self.directory_at)
        claimed = [index for index, page in enumerate(memoryview(directory).cast("I")) if page]
        if len(claimed) > _FEW_FRAMES:
            return [range(allocation.size)]
        starts = (self.frames_at + index * self.frame_bytes for index in claimed)
        frames = (range(start, start + self.frame_bytes) for start in starts)
        return [range(self.frames_at), *frames, range(self._slots_at, allocation.size)]


def clock_shift(launch: Launch) -> int:
    return 31 - max(math.prod(launch.workgroups) - 1, 1).bit_length()


def _aligned(size: int) -> int:
    return -(-size // 256) * 256

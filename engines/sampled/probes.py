"""Probes that pick a random few of a wave's accesses for `watchpoints`.

A guard takes a whole group of accesses off the wave's `countdown`. Only if that passes zero does the rest of
the probe run, and save the registers that it needs.
"""

import struct
from collections.abc import Sequence

from cdna.device import Allocation, Device, Launch
from cdna.events import Space
from cdna.isa import Unit, registers
from engines.patching import addresses, report_buffer
from engines.patching.groups import Member, groups_of
from engines.patching.instrumenter import ReportingInstrumenter
from engines.patching.operands import Names, copy_stored, probe
from engines.patching.report_buffer import ReportBuffer
from engines.sampled import countdown, plan, watchpoints
from engines.sampled.groups import SampleGrouping
from engines.sampled.uses import has_value, spaces_of, use_of
from engines.sampled.watchpoints import OURS, Mix
from engines.sites import Class, Site, Sites
from patcher.probes import CannotInstrument, Clobber, Hook, Instrumentation, Probe, sgprs

_TEMPORARIES = addresses.TEMPORARIES | report_buffer.TEMPORARIES | watchpoints.TEMPORARIES
_TEMPORARIES |= countdown.TEMPORARIES
_SECOND_PIECE = f"s_bitcmp1_b32 {countdown.RANDOM}, 31"  # of an access with two, one is drawn

# Like `report_buffer.OPEN`, but shorter, since the host has put the buffer's descriptor in its header.
_DESCRIPTOR = 32
_OPEN = [
    "s_cmp_lg_u64 {buffer}, 0",
    "s_cbranch_scc1 attached",
    *(f"s_mov_b64 {{{pair}}}, 0" for pair in ("book[0:1]", "book[2:3]", "k")),
    f"s_mov_b32 {{book[3]}}, {report_buffer.RAW_BUFFER}",
    "s_branch opened",
    "attached:",
    f"s_load_dwordx4 {{book}}, {{buffer}}, {_DESCRIPTOR}",
    f"s_load_dwordx2 {{k}}, {{buffer}}, {report_buffer.GRID}",
    "s_waitcnt lgkmcnt(0)",
    "opened:",
    *report_buffer.identify("{k[0]}", "{k[1]}"),
]


def _probe(lines: Sequence[str], clobbers: Clobber = Clobber.SCC) -> Probe | None:
    return probe(lines, clobbers, **_TEMPORARIES)


def _value(site: Site, names: Names, label: str) -> list[str]:
    """Sets `OURS`. A direct load's source address stands for its value, or 0 if the range check fails."""
    access = site.access
    assert access is not None
    dwords = range(-(-watchpoints.width_of(access) // 4))
    if access.to_lds:
        lines = addresses.locate_low_half(access, names)
        lines.append(f"v_cndmask_b32_e64 {OURS[0]}, 0, {{at[0]}}, {{lanes}}")
        lines += ["v_cndmask_b32_e64 {x}, 0, 4, {lanes}"] * (len(dwords) > 1)
        return lines + [f"v_add_u32 {OURS[dword]}, {{x}}, {OURS[dword - 1]}" for dword in dwords[1:]]
    first, *second = (
        [line for dword in dwords for line in copy_stored(access, names, OURS[dword], dword, piece)]
        for piece in range(len(access.pieces))
    )
    return [*first, _SECOND_PIECE, f"s_cbranch_scc0 {label}", *second[0], f"{label}:"] if second else first


def _locate(member: Member, names: Names) -> list[str]:
    """Like `addresses.locate`, but for an access that can only be to LDS it sets just `{at[0]}`."""
    access = member.site.access
    assert access is not None
    if access.to_lds:
        return member.delivery_offset(names)
    if member.site.may_touch_global:
        return addresses.locate(access, names)
    lines = addresses.lds_offset(access, names)
    if len(access.pieces) == 2:
        lines += [
            _SECOND_PIECE,
            f"s_cselect_b32 {{k[0]}}, {names.constant(access.pieces[1].offset - access.pieces[0].offset)}, 0",
            "v_add_u32 {at[0]}, {k[0]}, {at[0]}",
        ]
    return lines


def _countdowns(report: ReportBuffer) -> dict[int, Space]:
    """By address, for the watched sites. Workgroups take turns at LDS only if no FLAT access may reach it."""
    spaces = {site.address: spaces_of(site) for site in report.sites if use_of(site)}
    has_flat = any(len(each) > 1 for each in spaces.values())
    return {
        at: Space.LDS if each == (Space.LDS,) and not has_flat else Space.GLOBAL
        for at, each in spaces.items()
    }


class _Placer:
    """For one kernel."""

    def __init__(self, sites: Sites) -> None:
        self._sites, self._report = sites, ReportBuffer(sites)
        self._groups = {group.place: group.members for group in groups_of(sites, SampleGrouping(sites))}
        watched = [member.site for group in self._groups.values() for member in group]
        self._mixes = {
            space: Mix.of([each for each in watched if space in spaces_of(each)]) for space in Space
        }
        self._countdowns = _countdowns(self._report)
        self._spaces = set(self._countdowns.values())
        self._masks_lanes = any(block.body.writes & registers.EXEC_MASK for block in sites.graph.blocks)

    def instrumentation(self) -> Instrumentation:
        hooks = {site.address: hook for site in self._report.sites if (hook := self._hook(site))}
        state = countdown.STATE | watchpoints.OWN | {"who": sgprs(), "book": sgprs(4)}
        entry = [*_OPEN, *countdown.begin(plan.plan_at(self._report.end))]
        leaving = countdown.end(self._spaces)
        return Instrumentation(hooks, state, _probe(entry), _probe(leaving))

    def _hook(self, site: Site) -> Hook | None:
        sites, report, names = self._sites, self._report, Names()
        group = self._groups.get(site.address)
        constants = {
            "hits": report.hits_at,
            "generations": report.end,
            "global_table": report.end + watchpoints.table_of(Space.GLOBAL),
        }
        before, after, guard = self._mark(site), None, None
        if site.kind is Class.BARRIER and sites.synchronizing:
            after = _probe(watchpoints.NEXT_GENERATION)
        elif site.kind is Class.BARRIER:
            after = _probe([watchpoints.PASS_BARRIER], Clobber.NONE)
        if group:
            skip = countdown.name_of(self._countdowns[site.address])
            test = [f"s_sub_u32 {skip}, {skip}, {names.constant(len(group))}", "s_cbranch_scc0 skip"]
            if site.address in sites.synchronizing and site.kind is not Class.LOAD:
                before += [*test, *self._sample(group, names), "skip:", *watchpoints.NEXT_GENERATION]
            else:
                guard, before = _probe([*before, *test]), self._sample(group, names)
        elif site.address in sites.synchronizing and site.kind is not Class.LOAD:
            before += watchpoints.NEXT_GENERATION
        elif not before and not after:
            return None
        clobbers = Clobber.SCC if group or site.address in sites.synchronizing else Clobber.NONE
        return names.hook(_probe(before, clobbers), after, constants=constants, guard=guard)

    def _mark(self, site: Site) -> list[str]:
        """Every wave stores the same value there, so that is no race."""
        run = self._report.runs.get(site.address)
        if run is None:
            return []
        store = f"s_buffer_store_dword {{book[3]}}, {{book}}, {self._report.constants(site)['run_mark']}"
        is_vector = run.accesses and all(each.instruction.unit is not Unit.SMEM for each in run.accesses)
        return ["s_cbranch_execz marked", store, "marked:"] if is_vector and self._masks_lanes else [store]

    def _sample(self, group: list[Member], names: Names) -> list[str]:
        """While the countdown is negative, it is the place of a member from the group's end."""
        members, space = [member.site for member in group], self._countdowns[group[0].site.address]
        return [
            "again:",
            countdown.fetch(space),
            *["s_waitcnt lgkmcnt(0)"] * any(len(each.access.pieces) > 1 for each in members if each.access),
            *self._choose(group, 0, len(group), names)[:-1],
            "chosen:",
            *watchpoints.watch(
                members, self._mixes, countdown.RANDOM, has_flags=bool(self._sites.synchronizing)
            ),
            *countdown.advance(space),
            *["s_cbranch_scc1 again"] * (len(group) > 1),
        ]

    def _choose(self, group: list[Member], first: int, end: int, names: Names) -> list[str]:
        """A binary search for the chosen site, among those from `first` up to `end`."""
        site = group[first].site
        if end - first == 1:
            word = names.constant(watchpoints.word_of(site, self._report.index[site.address]))
            value = _value(site, names, f"valued{first}") if has_value(site) else []
            return [*value, *_locate(group[first], names), f"s_mov_b32 {{word}}, {word}", "s_branch chosen"]
        middle = (first + end) // 2
        return [
            f"s_cmp_ge_i32 {countdown.name_of(self._countdowns[site.address])}, {middle - len(group)}",
            f"s_cbranch_scc1 from{middle}",
            *self._choose(group, first, middle, names),
            f"from{middle}:",
            *self._choose(group, middle, end, names),
        ]


def allocate(device: Device, launch: Launch, report: ReportBuffer, seed: int, period: int) -> Allocation:
    """A blank buffer for one dispatch."""
    allocation = report.allocate(device, launch, seed, watchpoints.TABLE_BYTES + plan.BYTES)
    descriptor = struct.pack("<Q2I", allocation.address, allocation.size, report_buffer.RAW_BUFFER)
    device.write(allocation.address + _DESCRIPTOR, descriptor)
    drawn = plan.plan_for(launch, report.end, seed, period, list(_countdowns(report).values()))
    device.write(allocation.address + plan.plan_at(report.end), drawn)
    return allocation


class SamplingInstrumenter(ReportingInstrumenter):
    def place(self, sites: Sites) -> Instrumentation:
        if len(sites.watched) >> 32 - watchpoints.SITE_SHIFT:
            raise CannotInstrument("It has more sites than a watchpoint can name.")
        return _Placer(sites).instrumentation()

    def blank_buffer(self, device: Device, launch: Launch, sites: Sites) -> Allocation:
        return allocate(device, launch, ReportBuffer(sites), 0, plan.DEFAULT_PERIOD)


INSTRUMENTER = SamplingInstrumenter("sampled", trace_version=3)

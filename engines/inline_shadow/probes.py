"""Places the inline-shadow probes: a visit to the shadow at each access, and counts at waits and barriers."""

import re
from functools import cache

from cdna.device import Allocation, Device, Launch
from cdna.events import Space
from cdna.isa import Unit, registers
from engines.inline_shadow import (
    cells,
    fast_code,
    fast_global,
    fast_path,
    layout,
    progress,
    slow_path,
    vector_clock,
)
from engines.inline_shadow.cells import Visit
from engines.inline_shadow.flights import LONGEST
from engines.inline_shadow.groups import ShadowGrouping
from engines.inline_shadow.layout import Shadow, Trouble
from engines.inline_shadow.touches import hears, tells
from engines.patching import addresses, report_buffer
from engines.patching.groups import Group, groups_of
from engines.patching.instrumenter import ReportingInstrumenter
from engines.patching.operands import Names, probe
from engines.sites import Class, Site, Sites
from patcher.probes import CannotInstrument, Clobber, Hook, Instrumentation, Probe, sgprs, vgprs

_TEMPORARIES = addresses.TEMPORARIES | report_buffer.TEMPORARIES | cells.TEMPORARIES
_TEMPORARIES |= fast_code.TEMPORARIES | fast_global.TEMPORARIES | slow_path.TEMPORARIES
_FEWEST_OPERATION_BITS = 10
_TICK = "s_add_u32 {clock}, {clock}, 1"


def _probe(lines: list[str], clobbers: Clobber = Clobber.SCC) -> Probe | None:
    return _probe_of("\n".join(lines), clobbers) if lines else None


@cache
def _probe_of(text: str, clobbers: Clobber) -> Probe | None:
    """It asks for no more of `{c}` than it names, since each register may have to be spilled."""
    highest = max(map(int, re.findall(r"\{c\[(?:\d:)?(\d)\]", text)), default=0)
    clobbers |= Clobber.EXEC if "s_mov_b64 exec," in text else Clobber.NONE
    return probe([text], clobbers, c=vgprs(highest + 1), **_TEMPORARIES)


def _in_slot(place: int) -> list[str]:
    """Puts the offset of a field of the slot in `{k[0]}`, and the workgroup plus one in `{k[1]}`."""
    return [
        f"s_sub_u32 {{k[0]}}, {{slot_rows}}, {place}",
        f"s_lshr_b32 {{k[1]}}, {{who}}, {report_buffer.WAVE_BITS}",
        "s_add_u32 {k[1]}, {k[1]}, 1",
    ]


def _sign(place: int) -> list[str]:
    return [*_in_slot(place), "s_buffer_atomic_umax {k[1]}, {book}, {k[0]}", "s_waitcnt lgkmcnt(0)"]


_TELL = [
    "s_and_b32 {k[0]}, {who}, 15",
    "s_lshl2_add_u32 {k[0]}, {k[0]}, {slot_rows}",
    f"s_sub_u32 {{k[0]}}, {{k[0]}}, {layout.TOLD}",
    "s_buffer_atomic_umax {clock}, {book}, {k[0]}",
    "s_waitcnt lgkmcnt(0)",
]


def _if_it_acts(site: Site, lines: list[str]) -> list[str]:
    return lines if site.instruction.unit is Unit.SMEM else ["s_cbranch_execz idle", *lines, "idle:"]


def _bookkeeping(site: Site, group: Group | None, shadow: Shadow) -> tuple[list[str], list[str]]:
    """What goes before the site whatever the shadow holds, and what after."""
    run, paths = shadow.report.runs.get(site.address), shadow.paths
    before, after = [*(run.lines if run else ())], list[str]()
    if group or site.address not in shadow.touches:
        before += progress.count(site, shadow, len(group.members) if group else 1)
    if site.kind is Class.BARRIER:
        before += [
            _TICK,
            *(progress.offer_settled(shadow) if shadow.settling else ()),
            *progress.publish(shadow),
        ]
        before += vector_clock.give(shadow) if paths.differ else []
        after += progress.learn_settled(shadow) if shadow.settling else []
        after += vector_clock.take(shadow) if paths.differ else []
    elif site.kind is Class.FENCE:
        before += vector_clock.fence(site, shadow)
    if tells(site, shadow.sites):
        before += _if_it_acts(site, _TELL)
    if hears(site, shadow.sites):
        sign = _sign(layout.HEARD) if site.may_touch_global or paths.differ else []
        after += _if_it_acts(site, ["s_mov_b32 {heard}, {clock}", *sign])
    return before, after


def _has_vcc(group: Group, sites: Sites) -> bool:
    """Whether the kernel has nothing there. A test then takes one instruction less."""
    program, graph = sites.program, sites.graph
    block, position = graph.locate(group.place)
    busy = group.inputs | program.liveness(graph).before(block)[position]
    busy |= program.outstanding(graph).registers(block, position)
    return not (busy & registers.VCC_MASK or program.modes(graph).any)


def _hook(site: Site, group: Group | None, shadow: Shadow, slow: slow_path.SlowPathWriter) -> Hook | None:
    names, (before, after) = Names(), _bookkeeping(site, group, shadow)
    guard: Probe | None = None
    if group:
        visits = [
            [
                Visit(shadow, member, touch, names, number, len(group.members))
                for touch in shadow.touches[member.site.address]
            ]
            for number, member in enumerate(group.members)
        ]
        is_scalar = visits[0][0].is_scalar
        before += ["s_mov_b64 exec, 1"] * is_scalar
        if not all(map(fast_path.applies_to, visits[0])):
            before += slow.lines(visits)
        elif is_scalar:
            before += [*fast_path.lines_for(visits, has_vcc=False), "slow:", *slow.lines(visits), "skip:"]
        else:
            has_vcc = _has_vcc(group, shadow.sites)
            lines = [*before, *fast_path.lines_for(visits, has_vcc=has_vcc), "slow:"]
            guard, before = _probe(lines, Clobber.SCC | Clobber.VCC * has_vcc), slow.lines(visits)
    if not before and not after:
        return None
    constants = {"directory": shadow.directory_at, "frames": shadow.frames_at}
    constants["page_marks"] = shadow.frames_at + shadow.page_mark
    if site.address in shadow.report.runs:
        constants |= {
            name: each for name, each in shadow.report.constants(site).items() if name != "site_hits"
        }
    return names.hook(_probe(before), _probe(after), constants=constants, guard=guard)


def _zeroed(shadow: Shadow) -> list[str]:
    return progress.state(shadow) + ["heard"] * bool(shadow.sites.synchronizing)


def _entry(shadow: Shadow) -> Probe | None:
    lines = [
        *report_buffer.OPEN,
        f"s_buffer_load_dwordx4 {{r}}, {{book}}, {layout.SETTINGS}",
        f"s_buffer_load_dword {{turn}}, {{book}}, {layout.RECIPROCAL}",
        f"s_buffer_load_dword {{lds_rows}}, {{book}}, {report_buffer.LDS_BYTES}",
        f"s_lshr_b32 {{k[0]}}, {{who}}, {report_buffer.WAVE_BITS}",
        "s_waitcnt lgkmcnt(0)",
        f"s_lshl_b32 {{wave_bits}}, {{who}}, {layout.WAVE_SHIFT}",
        f"s_add_u32 {{lds_rows}}, {{lds_rows}}, {shadow.rows[Space.LDS].unit - 1}",
        f"s_lshr_b32 {{lds_rows}}, {{lds_rows}}, {shadow.rows[Space.LDS].shift}",
        "s_mov_b32 {workgroup_bits}, {r[0]}",
        "s_ff1_i32_b32 {k[1]}, {r[0]}",
        "s_lshl_b32 {clock}, {k[0]}, {k[1]}",
        _TICK,
        # The workgroup modulo the slots. The quotient may be one too low.
        "s_mul_hi_u32 {k[1]}, {k[0]}, {turn}",
        "s_mul_i32 {k[1]}, {k[1]}, {r[1]}",
        "s_sub_u32 {k[0]}, {k[0]}, {k[1]}",
        "s_sub_u32 {k[1]}, {k[0]}, {r[1]}",
        "s_min_u32 {k[0]}, {k[0]}, {k[1]}",
        "s_mul_i32 {k[0]}, {k[0]}, {r[2]}",
        "s_add_u32 {slot_rows}, {k[0]}, {r[3]}",
        *(f"s_mov_b32 {{{name}}}, 0" for name in _zeroed(shadow)),
        *(progress.none_settled(shadow) if shadow.settling else ()),
        *_sign(layout.OWNER),
        *progress.publish(shadow),
        *(vector_clock.begin() if shadow.paths.differ else ()),
    ]
    return _probe(lines)


def _exit(shadow: Shadow) -> Probe | None:
    lines = [*progress.finish(shadow), _TICK, *vector_clock.give(shadow)] if shadow.paths.differ else []
    lines += [
        "s_ff1_i32_b32 {k[1]}, {workgroup_bits}",
        f"s_add_u32 {{k[0]}}, {{clock}}, {2 * (LONGEST + 1)}",
        "s_lshr_b32 {k[0]}, {k[0]}, {k[1]}",
        f"s_lshr_b32 {{k[1]}}, {{who}}, {report_buffer.WAVE_BITS}",
        "s_cmp_eq_u32 {k[0]}, {k[1]}",
        "s_cbranch_scc1 in_time",
        *cells.flag_trouble(Trouble.CLOCK_FULL),
        "in_time:",
    ]
    if shadow.rows[Space.LDS].planes or shadow.paths.differ:
        lines += [
            *_in_slot(layout.OWNER),
            "s_buffer_load_dword {r[1]}, {book}, {k[0]} glc",
            "s_waitcnt lgkmcnt(0)",
            "s_cmp_eq_u32 {r[1]}, {k[1]}",
            "s_cbranch_scc1 alone",
            *cells.flag_trouble(Trouble.SLOT_TAKEN),
            "alone:",
        ]
    return _probe([*lines, *report_buffer.CLOSE])


class ShadowingInstrumenter(ReportingInstrumenter):
    def place(self, sites: Sites) -> Instrumentation:
        shadow, slow = Shadow(sites), slow_path.SlowPathWriter()
        if shadow.operation_bits < _FEWEST_OPERATION_BITS:
            raise CannotInstrument("It has more sites than a shadow cell can name.")
        groups = {group.place: group for group in groups_of(sites, ShadowGrouping(shadow))}
        made = {site.address: _hook(site, groups.get(site.address), shadow, slow) for site in sites}
        hooks = {address: hook for address, hook in made.items() if hook}
        scalars = ["clock", "slot_rows", "wave_bits", "lds_rows", "workgroup_bits", *_zeroed(shadow)]
        scalars += ["known"] * shadow.paths.differ + ["settled"] * bool(shadow.settling)
        # Where SGPRs are scarce the first get them, so those come first that most probes use.
        state = dict.fromkeys(scalars, sgprs()) | report_buffer.STATE
        return Instrumentation(hooks, state, _entry(shadow), _exit(shadow))

    def blank_buffer(self, device: Device, launch: Launch, sites: Sites) -> Allocation:
        return Shadow(sites).allocate(device, launch)


INSTRUMENTER = ShadowingInstrumenter("inline-shadow", trace_version=3)

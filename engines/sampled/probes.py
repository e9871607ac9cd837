"""Probes that pick a random few of a wave's accesses for `watchpoints`.

`{skip}` counts down the accesses until the next that is watched, a whole group at a time. Each gap is
drawn from below `{span}`.
"""

from cdna.device import Allocation, Device, Launch
from engines.patching import addresses, report_buffer
from engines.patching.instrumenter import ReportingInstrumenter
from engines.patching.operands import Names, copy_stored, probe
from engines.patching.report_buffer import WAVE_BITS, ReportBuffer
from engines.sampled import watchpoints
from engines.sampled.groups import groups_of
from engines.sampled.uses import has_value
from engines.sampled.watchpoints import Mix
from engines.sites import Class, Site, Sites
from patcher.probes import CannotInstrument, Clobber, Hook, Instrumentation, Probe, sgprs

DEFAULT_PERIOD = 32  # a wave watches one access in so many

# A small launch of a kernel with this few sites would often not be watched at all. So the waves of its first
# workgroups start with a span of 0, which doubles at each watched access. Its low bits are a fraction.
_SHORT_KERNEL = 8
_WARM_WORKGROUPS = 8
_FRACTION_BITS = 11

_STATE = {
    **report_buffer.STATE,
    **report_buffer.RANDOM_STATE,
    "skip": sgprs(),
    "span": sgprs(),
    "generation": sgprs(),
}
_TEMPORARIES = addresses.TEMPORARIES | report_buffer.TEMPORARIES | watchpoints.TEMPORARIES


def setting_for(period: int) -> int:
    """The full span, at which gaps average `period` less one."""
    return 2 * period - 1 << _FRACTION_BITS


# Leaves the index of the chosen site in `{r[2]}`, less the group's size, and the size of LDS in `{r[0]}`.
_DRAW = [
    f"s_buffer_load_dwordx2 {{r[0:1]}}, {{book}}, {report_buffer.LDS_AND_SETTING}",
    "s_mov_b32 {stamp}, 1",
    f"s_buffer_atomic_add {{stamp}}, {{book}}, {report_buffer.ENGINE_COUNTER} glc",
    "s_mov_b32 {r[2]}, {skip}",
    "s_lshl1_add_u32 {span}, {span}, 1",
    report_buffer.NEXT_RANDOM,
    "s_waitcnt lgkmcnt(0)",
    "s_min_u32 {span}, {span}, {r[1]}",
    f"s_lshr_b32 {{r[1]}}, {{span}}, {_FRACTION_BITS}",
    "s_mul_hi_u32 {r[1]}, {r[1]}, {dice}",
    "s_add_u32 {skip}, {skip}, {r[1]}",
]


_SECOND_PIECE = "s_bitcmp1_b32 {dice}, 20"  # of an access with two, one is drawn


def _value(site: Site, names: Names, label: str) -> list[str]:
    """Sets `{ours}`. A direct load's source address stands for its value, or 0 if the range check fails."""
    access = site.access
    assert access is not None
    dwords = range(-(-watchpoints.width_of(access) // 4))
    if access.to_lds:
        lines = [*addresses.locate(access, names), "v_cndmask_b32_e64 {ours[0]}, 0, {at[0]}, {lanes}"]
        lines.append("v_cndmask_b32_e64 {x}, 0, 4, {lanes}")
        return lines + [f"v_add_u32 {{ours[{dword}]}}, {{x}}, {{ours[{dword - 1}]}}" for dword in dwords[1:]]
    first, *second = (
        [line for dword in dwords for line in copy_stored(access, names, f"{{ours[{dword}]}}", dword, piece)]
        for piece in range(len(access.pieces))
    )
    return [*first, _SECOND_PIECE, f"s_cbranch_scc0 {label}", *second[0], f"{label}:"] if second else first


def _locate(site: Site, names: Names) -> list[str]:
    """Like `addresses.locate`, but the high half of an LDS address is the workgroup's index, inverted."""
    access = site.access
    assert access is not None
    lines = addresses.locate_delivery(access) if access.to_lds else addresses.locate(access, names)
    if len(access.pieces) == 2:
        lines += [
            _SECOND_PIECE,
            f"s_cselect_b32 {{k[0]}}, {access.pieces[1].offset - access.pieces[0].offset}, 0",
            "v_add_u32 {at[0]}, {k[0]}, {at[0]}",
        ]
    workgroup = f"s_lshr_b32 {{k[0]}}, {{who}}, {WAVE_BITS}"
    if access.to_lds or not site.may_touch_global:
        return [*lines, workgroup, "v_not_b32 {at[1]}, {k[0]}", "v_cmp_gt_u32_e64 {lanes}, {r[0]}, {at[0]}"]
    if site.may_touch_lds:
        lines += [workgroup, "v_ashrrev_i32 {x}, 31, {at[1]}", "v_and_b32 {x}, {k[0]}, {x}"]
        lines += ["v_xor_b32 {at[1]}, {x}, {at[1]}"]
    return lines


def _choose(group: list[Site], first: int, end: int, names: Names) -> list[str]:
    """A binary search for the chosen site, among those from `first` up to `end`."""
    if end - first == 1:
        value = _value(group[first], names, f"valued{first}") if has_value(group[first]) else []
        return [
            *value,
            *_locate(group[first], names),
            f"s_mov_b32 {{word}}, {{word{first}}}",
            "s_branch chosen",
        ]
    middle = (first + end) // 2
    test = [f"s_cmp_ge_i32 {{r[2]}}, {middle - len(group)}", f"s_cbranch_scc1 from{middle}"]
    return [
        *test,
        *_choose(group, first, middle, names),
        f"from{middle}:",
        *_choose(group, middle, end, names),
    ]


def _sample(group: list[Site], names: Names, has_flags: bool, granule: int) -> list[str]:
    return [
        f"s_sub_u32 {{skip}}, {{skip}}, {len(group)}",
        "s_cbranch_scc0 done",
        "again:",
        *_DRAW,
        *_choose(group, 0, len(group), names)[:-1],
        "chosen:",
        *watchpoints.watch(granule, has_flags=has_flags, has_values=any(map(has_value, group))),
        "s_add_i32 {skip}, {skip}, 1",
        "s_cmp_lt_i32 {skip}, 0",
        "s_cbranch_scc1 again",
        "done:",
    ]


def _hook(site: Site, group: list[Site] | None, sites: Sites, report: ReportBuffer, mix: Mix) -> Hook | None:
    names, run = Names(), report.runs.get(site.address)
    lines = [*run.lines] if run else []
    constants = report.constants(site) | {
        "hits": report.hits_at,
        "generations": report.end,
        "watchpoints": report.end + watchpoints.GENERATION_BYTES,
    }
    after: list[str] = []
    if site.kind is Class.BARRIER:
        after = (
            watchpoints.NEXT_GENERATION
            if sites.synchronizing
            else ["s_add_u32 {generation}, {generation}, 1"]
        )
    if group:
        lines += _sample(group, names, bool(sites.synchronizing), mix.granule)
        for index, member in enumerate(group):
            constants[f"word{index}"] = watchpoints.word_of(member, report.index[member.address], mix.uses)
    if site.address in sites.synchronizing and site.kind is not Class.LOAD:
        lines += watchpoints.NEXT_GENERATION
    probes = (probe(each, Clobber.SCC, **_TEMPORARIES) for each in (lines, after))
    return names.hook(*probes, constants=constants) if lines or after else None


def _entry(is_short: bool) -> Probe | None:
    warm_up = [
        f"s_cmp_lt_u32 {{who}}, {_WARM_WORKGROUPS << WAVE_BITS}",
        "s_cselect_b32 {span}, 0, {span}",
    ]
    lines = [
        *report_buffer.OPEN,
        *report_buffer.SEED_RANDOM,
        f"s_buffer_load_dword {{span}}, {{book}}, {report_buffer.LDS_AND_SETTING + 4}",
        "s_waitcnt lgkmcnt(0)",
        *(warm_up if is_short else ()),
        f"s_lshr_b32 {{skip}}, {{span}}, {_FRACTION_BITS + 1}",
        "s_mul_hi_u32 {skip}, {skip}, {dice}",
        # The grid's first wave watches its first access, so that no launch goes wholly unwatched.
        "s_cmp_eq_u32 {who}, 0",
        "s_cselect_b32 {skip}, 0, {skip}",
        "s_mov_b32 {generation}, 0",
    ]
    return probe(lines, Clobber.SCC, **report_buffer.TEMPORARIES)


_EXIT = probe(report_buffer.CLOSE, Clobber.NONE, **report_buffer.TEMPORARIES)


class SamplingInstrumenter(ReportingInstrumenter):
    def place(self, sites: Sites) -> Instrumentation:
        if len(sites.watched) >> 32 - watchpoints.SITE_SHIFT:
            raise CannotInstrument("It has more sites than a watchpoint can name.")
        report, groups = ReportBuffer(sites), dict(groups_of(sites))
        members = [site for group in groups.values() for site in group]
        mix = Mix.of(members)
        made = {
            site.address: _hook(site, groups.get(site.address), sites, report, mix) for site in report.sites
        }
        hooks = {address: hook for address, hook in made.items() if hook}
        return Instrumentation(hooks, _STATE, _entry(len(members) <= _SHORT_KERNEL), _EXIT)

    def blank_buffer(self, device: Device, launch: Launch, sites: Sites) -> Allocation:
        return ReportBuffer(sites).allocate(
            device, launch, 0, watchpoints.TABLE_BYTES, setting_for(DEFAULT_PERIOD)
        )


INSTRUMENTER = SamplingInstrumenter("sampled", trace_version=2)

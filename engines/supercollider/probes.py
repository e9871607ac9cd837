"""Probes that read what a site accesses, sleep, read it again and compare.

Nothing between the two reads can order another wave's write before the access, or after it, so any change
is a race. The kernel's own instruction is left alone, which is why one probe serves every kind of access.
"""

from dataclasses import replace

from cdna.device import Allocation, Device, Launch
from cdna.isa import MemoryAccess
from cdna.isa.memory import Queue
from engines.patching import addresses, report_buffer
from engines.patching.instrumenter import ReportingInstrumenter
from engines.patching.operands import Names, can_reload, probe, reload
from engines.patching.report_buffer import ReportBuffer
from engines.sites import Class, Role, Site, Sites
from patcher.probes import Clobber, Hook, Instrumentation, sgprs, vgprs

_WIDEST = 16  # bytes of a scalar load that are compared
_SLEEP = 4  # in units of 64 cycles
_AGAIN = 3 << 30  # a wave sleeps once more with probability _AGAIN / 2^32
_AGAIN_FOR_LONG = 15 << 28
_AGAIN_FOR_STORE = 127 << 25
_SHORT_KERNEL = 8  # checked sites
_VARIED = 12  # in a run of sites one delay in this many is drawn, which is enough to shift all that follow

_DELAY = [f"s_sleep {_SLEEP}"]
_WAITS = {
    Queue.DS: "s_waitcnt lgkmcnt(0)",
    Queue.SCALAR: "s_waitcnt lgkmcnt(0)",
    Queue.VECTOR: "s_waitcnt vmcnt(0)",
    Queue.FLAT: "s_waitcnt vmcnt(0) lgkmcnt(0)",
}


def _drawn_delay(again: int | str) -> list[str]:
    return [
        "delay:",
        *_DELAY,
        report_buffer.NEXT_RANDOM,
        f"s_cmp_lt_u32 {{dice}}, {again}",
        "s_cbranch_scc1 delay",
    ]


def _long_or_short(again: int) -> list[str]:
    """Two waves that both wait for long keep in step, so each draws whether it does."""
    choice = [report_buffer.NEXT_RANDOM, "s_bitcmp1_b32 {dice}, 30", f"s_cselect_b32 {{k[0]}}, {again}, 0"]
    return choice + _drawn_delay("{k[0]}")


def _delays(sites: Sites, report: ReportBuffer) -> dict[int, list[str]]:
    """Those that are drawn, by site."""
    checked = [site for site in report.sites if is_checked(site, sites)]
    if len(checked) <= _SHORT_KERNEL:
        # So few accesses have few chances to meet, and can afford to wait.
        delays = dict.fromkeys((site.address for site in checked), _long_or_short(_AGAIN_FOR_LONG))
    else:
        varied = (site.address for run in report.runs.values() for site in run.accesses[::_VARIED])
        delays = dict.fromkeys(varied, _drawn_delay(_AGAIN))
    # Other workgroups are far ahead or behind, so one store to global memory waits much longer for them.
    if first := next((site for site in checked if site.kind is Class.STORE and site.may_touch_global), None):
        delays[first.address] = _long_or_short(_AGAIN_FOR_STORE)
    return delays


def is_checked(site: Site, sites: Sites) -> bool:
    """Flags are meant to change under a wave's eyes, so only plain data is compared."""
    plain = site.role is Role.DATA and site.address not in sites.synchronizing
    return (
        plain
        and site.kind in (Class.LOAD, Class.STORE)
        and site.access is not None
        and can_reload(site.access)
    )


def _registers(name: str, first: int, count: int) -> str:
    return f"{{{name}[{first}]}}" if count == 1 else f"{{{name}[{first}:{first + count - 1}]}}"


def _check(access: MemoryAccess, names: Names, delay: list[str]) -> list[str]:
    dwords, pieces = -(-access.width // 4), range(len(access.pieces))
    first, second = (
        [reload(access, names, _registers(name, piece * dwords, dwords), piece) for piece in pieces]
        for name in ("first", "second")
    )
    # These two kinds of access can overtake the wave's own earlier stores.
    settle = [_WAITS[access.queue]] if access.queue in (Queue.SCALAR, Queue.FLAT) else []
    lines = [*settle, *first, *delay, *second, _WAITS[access.queue]]
    steps = [
        (piece, piece * dwords + at, min(2, dwords - at)) for piece in pieces for at in range(0, dwords, 2)
    ]
    for index, (piece, at, count) in enumerate(steps):
        both = f"{_registers('first', at, count)}, {_registers('second', at, count)}"
        if access.queue is Queue.SCALAR:
            compare, differs, agrees = f"s_cmp_lg_u{32 * count} {both}", "scc1", "scc0"
        else:
            compare, differs, agrees = f"v_cmp_ne_u{32 * count} vcc, {both}", "vccnz", "vccz"
        is_last = index == len(steps) - 1
        lines += [compare, f"s_cbranch_{agrees} done" if is_last else f"s_cbranch_{differs} changed{piece}"]
    for piece in reversed(pieces):
        lines += [f"changed{piece}:", *addresses.locate(access, names, piece)]
        lines += ["s_branch conflict"] if piece else []
    if access.queue is Queue.SCALAR:
        place = ["s_mov_b64 {r[0:1]}, {k}"]
    else:
        reads = (f"v_readlane_b32 {{r[{half}]}}, {{at[{half}]}}, {{k[0]}}" for half in (0, 1))
        place = ["s_ff1_i32_b64 {k[0]}, vcc", *reads]
    keep = ["s_mov_b64 {r[2:3]}, 0", "s_mov_b32 {k[0]}, {site_hits}", *report_buffer.keep_hit()]
    return [*lines, "conflict:", *place, *keep, "done:"]


def _hook(site: Site, sites: Sites, report: ReportBuffer, delay: list[str]) -> Hook | None:
    names, run = Names(), report.runs.get(site.address)
    before, after = [*run.lines] if run else [], list[str]()
    clobbers, value = Clobber.SCC, sgprs()
    if site.access is not None and is_checked(site, sites):
        access = replace(site.access, width=min(site.access.width, _WIDEST))
        # A load may overwrite its own address, and before a store there may be nothing but garbage to read.
        (before if site.kind is Class.LOAD else after).extend(_check(access, names, delay))
        size = -(-access.width // 4) * len(access.pieces)
        is_scalar = access.queue is Queue.SCALAR
        clobbers, value = (clobbers, sgprs(size)) if is_scalar else (clobbers | Clobber.VCC, vgprs(size))
    if not before and not after:
        return None
    temporaries = addresses.TEMPORARIES | report_buffer.TEMPORARIES | {"first": value, "second": value}
    first = probe(before, Clobber.SCC if after else clobbers, **temporaries)
    return names.hook(first, probe(after, clobbers, **temporaries), constants=report.constants(site))


_ENTRY = probe([*report_buffer.OPEN, *report_buffer.SEED_RANDOM], Clobber.SCC, **report_buffer.TEMPORARIES)
_EXIT = probe(report_buffer.CLOSE, Clobber.NONE, **report_buffer.TEMPORARIES)


class CollidingInstrumenter(ReportingInstrumenter):
    def place(self, sites: Sites) -> Instrumentation:
        report = ReportBuffer(sites)
        delays = _delays(sites, report)
        made = {
            site.address: _hook(site, sites, report, delays.get(site.address, _DELAY))
            for site in report.sites
        }
        hooks = {address: hook for address, hook in made.items() if hook}
        return Instrumentation(hooks, report_buffer.STATE | report_buffer.RANDOM_STATE, _ENTRY, _EXIT)

    def blank_buffer(self, device: Device, launch: Launch, sites: Sites) -> Allocation:
        return ReportBuffer(sites).allocate(device, launch, 0)


INSTRUMENTER = CollidingInstrumenter("supercollider", trace_version=2)

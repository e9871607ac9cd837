"""The probes that log a kernel's accesses. `layout` defines the buffer, and `segments` the records."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from cdna.codeobject import CodeObject
from cdna.device import Allocation, Device, Launch
from cdna.flow import Block, Graph, Program
from cdna.isa import Unit, registers
from engines.patching.operands import Names, probe, reload
from engines.record_replay import layout
from engines.record_replay.buffer import MOST_CHUNKS, TraceBuffer
from engines.record_replay.segments import Logged, LoggedSite, LogSegment, plan_segments
from engines.sites import Sites, sites_in
from patcher.probes import Clobber, Hook, Instrumentation, Probe, sgprs, vgprs

# `{log}` is the descriptor of the wave's chunk: its first dword is the cursor, and its third the limit,
# which is 0 if the wave has no chunk. `{t}` and `{lock}` are pairs of temporaries.
_WAIT = "s_waitcnt vmcnt(0) lgkmcnt(0)"
_SETS_SCC = ("s_cmp", "s_add", "s_sub", "s_and", "s_or", "s_bitcmp")
_SCALAR_SIZES = {1: "dword", 2: "dwordx2", 4: "dwordx4"}


def _flush(label: str) -> list[str]:
    """A release at system scope. A gfx950 keeps stores to host memory in its L2 until it is told not to."""
    return [
        "s_waitcnt lgkmcnt(0)",
        "s_dcache_wb",
        _WAIT,
        f"s_bitcmp1_b32 {{log[3]}}, {layout.POLLED_BIT}",
        f"s_cbranch_scc0 {label}",
        "buffer_wbl2 sc0 sc1",
        "s_waitcnt vmcnt(0)",
        f"{label}:",
    ]


def _refresh(label: str) -> list[str]:
    """An acquire at system scope, if `{t[0]}` is set. A scalar load has no bit that takes it past the L2."""
    return [
        "s_cmp_eq_u32 {t[0]}, 0",
        f"s_cbranch_scc1 {label}",
        "buffer_inv sc0 sc1",
        "s_waitcnt vmcnt(0)",
        f"{label}:",
    ]


def _to_trailer(register: str) -> list[str]:
    """Puts the distance from the cursor to the trailer in a register."""
    return [
        f"s_sub_u32 {register}, {{log[2]}}, {{log[0]}}",
        f"s_add_u32 {register}, {register}, {layout.SLACK}",
    ]


def _publish() -> list[str]:
    """Lets the host read all records so far."""
    return [
        *_flush("written"),
        *_to_trailer("{t[0]}"),
        "s_buffer_store_dword {log[0]}, {log}, {t[0]} glc",
        *_flush("published"),
    ]


def _seal() -> list[str]:
    """Gives up the chunk, with the link in `{t[1]}`. One store tells the host both, and it is the last."""
    return [
        *_flush("filled"),
        "s_mov_b32 {t[0]}, {log[0]}",
        "s_mov_b32 {log[0]}, {log[2]}",
        f"s_buffer_store_dwordx2 {{t}}, {{log}}, {layout.SLACK} glc",
        *_flush("sealed"),
    ]


_DRAW_TICKET = [
    "s_mov_b32 {t[1]}, 1",
    f"s_atomic_add {{t[1]}}, {{buffer}}, {layout.TICKETS} glc",
    "s_waitcnt lgkmcnt(0)",
]

# Waits for the chunk of the ticket in `{t[1]}`, and goes to `done` without one if none will come.
# On a GPU it sends no interrupt: thousands of waiting waves would flood the driver with them.
_AWAIT_GRANT = [
    "ask:",
    f"s_load_dwordx2 {{log[2:3]}}, {{buffer}}, {layout.POOL_AT}",
    f"s_load_dword {{t[0]}}, {{buffer}}, {layout.IS_POLLED}",
    "s_waitcnt lgkmcnt(0)",
    *_refresh("look"),
    f"s_load_dwordx2 {{log[0:1]}}, {{log[2:3]}}, {layout.GRANTED} glc",
    "s_waitcnt lgkmcnt(0)",
    "s_cmp_lt_u32 {t[1]}, {log[0]}",
    "s_cbranch_scc1 granted",
    "s_mov_b64 {log[2:3]}, 0",
    "s_cmp_eq_u32 {log[1]}, 1",
    "s_cbranch_scc1 done",
    "s_sleep 127",
    "s_cmp_eq_u32 {t[0]}, 0",
    "s_cbranch_scc0 ask",
    "s_sendmsg sendmsg(MSG_INTERRUPT)",
    "s_branch ask",
    "granted:",
    *_refresh("fetch"),
    f"s_and_b32 {{t[1]}}, {{t[1]}}, {layout.GRANT_SLOTS - 1}",
    f"s_mul_i32 {{t[1]}}, {{t[1]}}, {layout.GRANT.size}",
    "s_add_u32 {t[0]}, {log[2]}, {t[1]}",
    "s_addc_u32 {t[1]}, {log[3]}, 0",
    f"s_load_dwordx4 {{log}}, {{t}}, {layout.GRANTS} glc",
    "s_waitcnt lgkmcnt(0)",
]

# The first word of a trailer also tells the host that the grant was taken, and that its slot is free.
_ACKNOWLEDGE = f"s_buffer_store_dword {{log[0]}}, {{log}}, {layout.TRAILER_AT} glc"


def _probe(lines: list[str], seen: int = 0, vector: bool = True) -> Probe | None:
    return _probe_of(tuple(lines), seen, vector) if lines else None


@cache
def _probe_of(lines: tuple[str, ...], seen: int, vector: bool) -> Probe | None:
    clobbers = Clobber.SCC if any(line.startswith(_SETS_SCC) for line in lines) else Clobber.NONE
    return probe(lines, clobbers, t=sgprs(2), lock=sgprs(2), seen=vgprs(seen) if vector else sgprs(seen))


def _entry() -> Probe | None:
    identity = layout.TRAILER_AT + layout.IDENTITY
    return _probe(
        [
            "s_mov_b64 {log[0:1]}, 0",
            "s_mov_b64 {log[2:3]}, 0",
            "s_cmp_eq_u64 {buffer}, 0",
            "s_cbranch_scc1 done",
            *_DRAW_TICKET,
            *_AWAIT_GRANT,
            f"s_buffer_store_dword {{workgroup_x}}, {{log}}, {identity}",
            f"s_buffer_store_dword {{workgroup_y}}, {{log}}, {identity + 4}",
            f"s_buffer_store_dword {{workgroup_z}}, {{log}}, {identity + 8}",
            f"s_or_b32 {{t[0]}}, {{wave}}, {layout.FIRST}",
            f"s_buffer_store_dword {{t[0]}}, {{log}}, {identity + 12}",
            "s_mov_b64 {t}, src_shared_base",
            f"s_buffer_store_dwordx2 {{t}}, {{log}}, {identity + 16}",
            "s_mov_b64 {t}, src_private_base",
            f"s_buffer_store_dwordx2 {{t}}, {{log}}, {identity + 24}",
            *_flush("introduced"),
            _ACKNOWLEDGE,
            *_flush("taken"),
            "done:",
        ]
    )


_ENTRY = _entry()
_EXIT = _probe([f"s_mov_b32 {{t[1]}}, {layout.ENDED}", *_seal()])
_TRAP = Hook(_probe(_publish()))


_NEXT_CHUNK_IF_FULL = [
    "s_cmp_lt_u32 {log[0]}, {log[2]}",
    "s_cbranch_scc1 done",
    "s_cmp_eq_u32 {log[2]}, 0",
    "s_cbranch_scc1 done",
    *_DRAW_TICKET,
    f"s_add_u32 {{t[1]}}, {{t[1]}}, {layout.FIRST_LINK}",
    *_seal(),
    f"s_sub_u32 {{t[1]}}, {{t[1]}}, {layout.FIRST_LINK}",
    *_AWAIT_GRANT,
    _ACKNOWLEDGE,
    *_flush("taken"),
    "done:",
]


def _commit(segment: LogSegment, publish: bool) -> list[str]:
    """Completes a segment's record, whose name goes in last."""
    skipped = (
        [] if segment.skipped is None else [f"s_buffer_store_dword {{skipped}}, {{log}}, {segment.skipped}"]
    )
    return [
        *skipped,
        "s_mov_b32 {t[0]}, {site}",
        "s_buffer_store_dword {t[0]}, {log}, 0",
        f"s_add_u32 {{log[0]}}, {{log[0]}}, {segment.size}",
        *(_publish() if publish else ()),
    ]


def _store_row(register: str, segment: LogSegment, row: int) -> str:
    offset = segment.header_bytes + row * layout.ROW_BYTES
    return f"buffer_store_dword {register}, off, {{log}}, 0 offset:{offset} sc0 sc1"


def _log(item: Logged, segment: LogSegment, names: Names) -> Iterator[str]:
    source = names.of(item.first, item.dwords)
    if item.first >= registers.VGPR0:
        yield _store_row(source, segment, item.slot)
        return
    if item.first >= registers.SGPR_COUNT:  # scalar stores cannot name EXEC or M0
        copy = "{t}" if item.dwords == 2 else "{t[0]}"
        yield f"s_mov_b{32 * item.dwords} {copy}, {source}"
        source = copy
    yield f"s_buffer_store_{_SCALAR_SIZES[item.dwords]} {source}, {{log}}, {item.slot}"


def _lock(step: LoggedSite) -> list[str]:
    """A ticket lock. Under it an access takes its sequence number, and its stamp among all dispatches.

    A wave with no chunk still takes its turn, so that the replay finds a hole where its access was.
    """
    return [
        "s_cmp_eq_u64 {buffer}, 0",
        "s_cbranch_scc1 locked",
        *_FIND_LOCK,
        f"s_atomic_add {{t[0]}}, {{lock}}, {layout.ASKED} glc",
        "spin:",
        f"s_load_dword {{t[1]}}, {{lock}}, {layout.SERVING} glc",
        "s_waitcnt lgkmcnt(0)",
        "s_cmp_eq_u32 {t[0]}, {t[1]}",
        "s_cbranch_scc0 spin",
        "s_mov_b32 {t[0]}, 1",
        f"s_atomic_add {{t[0]}}, {{buffer}}, {layout.SEQUENCE} glc",
        f"s_mov_b32 {{t[1]}}, {int(step.may_write_global)}",
        f"s_atomic_add {{t[1]}}, {{lock}}, {layout.WRITES} glc",
        "s_waitcnt lgkmcnt(0)",
        f"s_buffer_store_dwordx2 {{t}}, {{log}}, {step.slots['turn'][0]}",
        "locked:",
    ]


_FIND_LOCK = [
    f"s_load_dwordx2 {{lock}}, {{buffer}}, {layout.LOCK_AT}",
    "s_mov_b32 {t[0]}, 1",
    "s_waitcnt lgkmcnt(0)",
]
_UNLOCK = [
    _WAIT,
    "s_cmp_eq_u64 {buffer}, 0",
    "s_cbranch_scc1 unlocked",
    *_FIND_LOCK,
    f"s_atomic_add {{t[0]}}, {{lock}}, {layout.SERVING}",
    "unlocked:",
]


def _outcome(step: LoggedSite, segment: LogSegment, names: Names) -> tuple[list[str], list[str]]:
    """Logs what a compare-exchange found in memory: the lines before it, and those after.

    One that returns nothing is preceded by a load, which sees the same: flags change only under the lock.
    """
    access, slots = step.access, step.slots.get("seen")
    if access is None or slots is None:
        return [], []
    result = access.pieces[0].result
    sources = [
        f"{{seen[{dword}]}}" if result is None else names.of(result + dword) for dword in range(len(slots))
    ]
    if step.instruction.unit is Unit.SMEM:
        stores = [
            f"s_buffer_store_dword {each}, {{log}}, {slot}" for each, slot in zip(sources, slots, strict=True)
        ]
    else:
        stores = [_store_row(each, segment, slot) for each, slot in zip(sources, slots, strict=True)]
    return ([reload(access, names, "{seen}"), _WAIT, *stores], []) if result is None else ([], stores)


def _hook(step: LoggedSite, segment: LogSegment, checks_space: bool) -> Hook:
    names = Names()
    before = [line for item in step.logged for line in _log(item, segment, names)]
    after: list[str] = []
    last = before
    if step.treatment.is_sequenced:
        look, tell = _outcome(step, segment, names)
        before += [*_lock(step), *look]
        last = after = [*_UNLOCK, *tell]
    if step is segment.steps[-1]:
        last += _commit(segment, step.treatment.is_published)
        last += _NEXT_CHUNK_IF_FULL if checks_space else ()
    seen, vector = len(step.slots.get("seen", ())), step.instruction.unit is not Unit.SMEM
    return names.hook(_probe(before, seen, vector), _probe(after))


def _hooks(segment: LogSegment, checks_space: bool) -> list[tuple[int, Hook]]:
    """Each hook of a segment, with its offset in the block."""
    steps = [*(step for step in segment.steps[:-1] if step.logged), segment.steps[-1]]
    return [(step.offset, _hook(step, segment, checks_space)) for step in steps]


def _placed(sites: Sites) -> Iterator[tuple[Block, LogSegment, bool]]:
    """Each segment, and whether its probe must check for free space. Most skip it, to save code."""
    segments = {block.index: found for block, found in plan_segments(sites)}
    unchecked: list[int] = []  # the most bytes since the last look, at the end of each block
    for block in sites.graph.blocks:
        # Every loop has an edge that leads backwards, and after one the worst is assumed.
        written = 0
        for each in block.predecessors:
            before = unchecked[each] if each < block.index else layout.UNCHECKED_BYTES
            if before > written:
                written = before
        for segment in segments.get(block.index, ()):
            written += segment.size
            yield block, segment, written > layout.UNCHECKED_BYTES
            written = 0 if written > layout.UNCHECKED_BYTES else written
        unchecked.append(written)


@dataclass(frozen=True)
class RecordingInstrumenter:
    name: str = "record-replay"
    trace_version: int = layout.VERSION

    def instrument(self, code: CodeObject, program: Program, graph: Graph) -> Instrumentation | None:
        sites = sites_in(program, graph)
        if not sites.watched:
            return None
        known: dict[tuple[LogSegment, bool], list[tuple[int, Hook]]] = program.cache("record-replay hooks")
        hooks: dict[int, Hook] = {}
        for block, segment, checks_space in _placed(sites):
            key = segment, checks_space
            for offset, hook in known.get(key) or known.setdefault(key, _hooks(*key)):
                hooks[block.address + offset] = hook
        hooks |= dict.fromkeys(sites.traps, _TRAP)
        return Instrumentation(hooks, {"log": sgprs(4)}, _ENTRY, _EXIT, sites=len(sites.watched))

    def unattended_buffer(self, device: Device, launch: Launch, original: CodeObject) -> Allocation:
        buffer = TraceBuffer(device, MOST_CHUNKS)
        buffer.grant_all()
        return buffer.allocation


INSTRUMENTER = RecordingInstrumenter()

"""Probe code that decides whether the access of a key is ordered before this one, and reports it if not.

The key is in `{c[0:1]}`, and the lanes that it concerns are in `{hit}`.
"""

from cdna.events import Space
from engines.inline_shadow import layout, progress
from engines.inline_shadow.cells import WAIT, Visit
from engines.inline_shadow.flights import LONGEST, CompletionCounter
from engines.inline_shadow.layout import COUNTER_SHIFT, WAVE_SHIFT, Lack
from engines.inline_shadow.steps import BYTE_FIELD, Bit
from engines.inline_shadow.vector_clock import ClockTable
from engines.patching import report_buffer
from engines.patching.operands import only_if
from engines.sites import Class

_KEY_COUNTER = f"v_bfe_u32 {{c[4]}}, {{c[0]}}, {COUNTER_SHIFT}, 2"
_IS_SCALAR = f"v_cmp_eq_u32_e64 {{k}}, {CompletionCounter.SCALAR.code}, {{c[4]}}"
_OTHER_WAVES = ["s_mov_b64 {r[0:1]}, {r[2:3]}"]


def step_has(bit: Bit) -> str:
    return f"s_bitcmp1_b32 {{step[3]}}, {bit}"


def keep_unordered(visit: Visit) -> list[str]:
    """Keeps the lanes that are not ordered, and sets SCC if there are any."""
    # The key's wave goes to `{c[2]}`, and the lanes where it is another to `{r[2:3]}`.
    lines = [
        f"v_lshrrev_b32 {{c[2]}}, {WAVE_SHIFT}, {{c[0]}}",
        "s_and_b32 {k[0]}, {who}, 15",
        "v_cmp_ne_u32_e64 {r[2:3]}, {k[0]}, {c[2]}",
    ]
    return lines + (_in_lds(visit) if visit.in_lds else _in_global(visit))


def _in_lds(visit: Visit) -> list[str]:
    """Leaves in `{c[1]}` how many more barriers the key's access may cross."""
    shadow = visit.shadow
    counters = shadow.counters[Space.LDS]
    lines = ["v_subrev_u32 {c[1]}, {clock}, {c[1]}", *only_if(f"v_cmp_ge_u32_e64 {{k}}, {LONGEST}, {{c[1]}}")]
    if not counters:
        return [*lines, "s_and_b64 {hit}, {hit}, {r[2:3]}"]
    lines += [_KEY_COUNTER, *(_in_flight_at_barrier(visit) if shadow.lingers else _OTHER_WAVES)]
    if CompletionCounter.VECTOR in counters and not visit.touch.use.stores:
        # A wave must also wait for its own direct load.
        lines += [
            *progress.retire(CompletionCounter.VECTOR, None),
            *_is_later(visit, f"{{retired{CompletionCounter.VECTOR}}}", "{k}"),
            "s_andn2_b64 {r[2:3]}, {k}, {r[2:3]}",
            f"v_cmp_eq_u32_e64 {{k}}, {CompletionCounter.VECTOR.code}, {{c[4]}}",
            "s_and_b64 {k}, {k}, {r[2:3]}",
            "s_or_b64 {r[0:1]}, {r[0:1]}, {k}",
        ]
    return [*lines, "s_and_b64 {hit}, {hit}, {r[0:1]}"]


def _in_flight_at_barrier(visit: Visit) -> list[str]:
    """Like `_OTHER_WAVES`, but without the lanes whose key's wave had published at the last barrier that it
    was complete. A wave that published nothing has ended.
    """
    return [
        *progress.publication("{k[0]}"),
        f"v_mad_u32_u24 {{c[3]}}, {{c[2]}}, {layout.PUBLICATION_BYTES}, {{k[0]}}",
        "v_lshl_add_u32 {c[5]}, {c[4]}, 2, {c[3]}",
        "buffer_load_dword {c[6]}, {c[3]}, {book}, 0 offen sc1",
        "buffer_load_dword {c[7]}, {c[5]}, {book}, 0 offen sc1",
        WAIT,
        *_is_later(visit, "{c[7]}", "{r[0:1]}"),
        "v_cmp_eq_u32_e64 {k}, {clock}, {c[6]}",
        "s_and_b64 {r[0:1]}, {r[0:1]}, {k}",
        "v_cmp_eq_u32_e64 {k}, 0, {c[4]}",
        "s_or_b64 {r[0:1]}, {r[0:1]}, {k}",
        "s_and_b64 {r[0:1]}, {r[0:1]}, {r[2:3]}",
    ]


def _is_later(visit: Visit, retired: str, into: str) -> list[str]:
    """Whether the operation of the key comes after that one, though its number may wrap."""
    return [
        f"v_lshrrev_b32 {{c[3]}}, {visit.shadow.site_bits}, {{c[0]}}",
        f"v_subrev_u32 {{c[3]}}, {retired}, {{c[3]}}",
        f"v_lshlrev_b32 {{c[3]}}, {32 - visit.shadow.operation_bits}, {{c[3]}}",
        f"v_cmp_lt_i32_e64 {into}, 0, {{c[3]}}",
    ]


def _in_global(visit: Visit) -> list[str]:
    """Where two waves share an L1, it is enough that an access was issued before the barrier."""
    lines = [
        "v_xor_b32 {c[3]}, {clock}, {c[1]}",
        "v_and_b32 {c[3]}, {workgroup_bits}, {c[3]}",
        "v_cmp_ne_u32_e64 {r[0:1]}, 0, {c[3]}",
        "v_cmp_eq_u32_e64 {k}, {clock}, {c[1]}",
        "s_and_b64 {k}, {k}, {r[2:3]}",
        "s_or_b64 {k}, {k}, {r[0:1]}",
        step_has(Bit.AFAR),
        "s_cselect_b64 {k}, {r[0:1]}, {k}",
    ]
    paths = visit.shadow.paths
    forget_counter = [f"v_and_b32 {{c[0]}}, {~(3 << COUNTER_SHIFT) & 0xFFFFFFFF}, {{c[0]}}"] * paths.differ
    if not paths.matter_to(visit.site):
        return lines + forget_counter + only_if()
    return [
        *lines,
        "s_cselect_b64 {r[0:1]}, 0, {hit}",
        "s_andn2_b64 {r[0:1]}, {r[0:1]}, {k}",
        *only_if(),
        _KEY_COUNTER,
        *forget_counter,
        *_on_another_path(visit),
        "s_cmp_lg_u64 {hit}, 0",
    ]


def _on_another_path(visit: Visit) -> list[str]:
    """For the lanes of `{r[0:1]}`, where a barrier or the wave's own order comes between the two."""
    shadow, access = visit.shadow, visit.access
    is_load, is_coherent = visit.site.kind is Class.LOAD, bool(access.scope or access.atomic)
    lines: list[str] = []
    if visit.is_scalar and is_load:
        lines += [_IS_SCALAR, "s_orn2_b64 {r[2:3]}, {r[2:3]}, {k}"]
    elif not visit.is_scalar and not shadow.paths.is_split:
        lines += [_IS_SCALAR, "s_and_b64 {r[2:3]}, {r[2:3]}, {k}"]
    lines += [
        "s_and_b64 {r[0:1]}, {r[0:1]}, {r[2:3]}",
        "s_cbranch_scc0 weighed",
        f"v_bfe_u32 {{c[5]}}, {{c[0]}}, {shadow.site_bits}, {shadow.operation_bits}",
        "v_lshl_add_u32 {c[2]}, {c[2]}, 4, {known}",
        "v_lshl_add_u32 {c[3]}, {c[4]}, 2, {c[2]}",
        "s_mov_b64 {r[2:3]}, {r[0:1]}",
        *_unless_covered("{c[3]}", ClockTable.DONE, Lack.WAIT),
    ]
    if shadow.paths.scalar_writes and not visit.is_scalar:
        lines += [_IS_SCALAR, "s_and_b64 {k}, {r[0:1]}, {k}", *_if_step_has(Bit.CACHED)]
        lines += _unless_covered("{c[2]}", ClockTable.DONE, Lack.RELEASE)
    if not is_coherent and (is_load if visit.is_scalar else shadow.paths.is_split):
        lines += [_IS_SCALAR, "s_andn2_b64 {k}, {r[0:1]}, {k}", *_if_step_has(Bit.WRITES)]
        lines += _unless_covered(
            "{c[3]}", ClockTable.SCALAR_CACHE if visit.is_scalar else ClockTable.L1, Lack.ACQUIRE
        )
    return [*lines, "weighed:"]


def _if_step_has(bit: Bit) -> list[str]:
    return [step_has(bit), "s_cselect_b64 {r[2:3]}, {k}, 0"]


def _unless_covered(entry: str, table: ClockTable, lack: Lack) -> list[str]:
    """Adds the lanes of `{r[2:3]}` whose operation, `{c[5]}`, is past a table's entry."""
    return [
        f"buffer_load_dword {{c[6]}}, {entry}, {{book}}, 0 offen offset:{table * layout.TABLE_BYTES} sc1",
        f"v_or_b32 {{c[7]}}, {lack << COUNTER_SHIFT}, {{c[0]}}",
        WAIT,
        "v_cmp_gt_u32_e64 {k}, {c[5]}, {c[6]}",
        "s_and_b64 {k}, {k}, {r[2:3]}",
        "s_andn2_b64 {k}, {k}, {hit}",
        "v_cndmask_b32_e64 {c[0]}, {c[0]}, {c[7]}, {k}",
        "s_or_b64 {hit}, {hit}, {k}",
    ]


def report(visit: Visit) -> list[str]:
    lines = [
        "s_ff1_i32_b64 {k[0]}, {hit}",
        "v_readlane_b32 {r[0]}, {at[0]}, {k[0]}",
        "s_mov_b32 {r[1]}, -1" if visit.in_lds else "v_readlane_b32 {r[1]}, {at[1]}, {k[0]}",
        "v_readlane_b32 {r[2]}, {c[1]}, {k[0]}",
        "v_readlane_b32 {r[3]}, {c[0]}, {k[0]}",
        f"s_bfe_i32 {{k[0]}}, {{step[3]}}, {BYTE_FIELD}",
        "s_add_u32 {r[0]}, {r[0]}, {k[0]}",
    ]
    if visit.shadow.sites.synchronizing:
        lines += _may_be_ordered(visit)
        lines.append(f"s_cselect_b32 {{k[0]}}, {layout.UNDECIDED * report_buffer.HIT_BYTES}, 0")
        lines.append("s_add_u32 {k[0]}, {k[0]}, {site_hits}")
    else:
        lines.append("s_mov_b32 {k[0]}, {site_hits}")
    return lines + report_buffer.keep_hit()


def _may_be_ordered(visit: Visit) -> list[str]:
    """Sets SCC if a flag may have ordered the two. In a workgroup, the other wave must have written one and
    this wave read one since the last barrier. Between workgroups or caches, any of ours may have read it.
    """
    near = [
        f"s_lshr_b32 {{k[1]}}, {{r[3]}}, {WAVE_SHIFT}",
        "s_lshl2_add_u32 {k[1]}, {k[1]}, {slot_rows}",
        f"s_sub_u32 {{k[1]}}, {{k[1]}}, {layout.TOLD}",
        "s_buffer_load_dword {hit[0]}, {book}, {k[1]} glc",
        "s_waitcnt lgkmcnt(0)",
        "s_min_u32 {hit[0]}, {hit[0]}, {heard}",
        "s_cmp_ge_u32 {hit[0]}, {clock}",
    ]
    if visit.in_lds:
        return near
    lacks_a_fence = [f"s_bitcmp1_b32 {{r[3]}}, {COUNTER_SHIFT + 1}", "s_cbranch_scc1 afar"]
    return [
        "s_xor_b32 {k[1]}, {r[2]}, {clock}",
        "s_and_b32 {k[1]}, {k[1]}, {workgroup_bits}",
        "s_cbranch_scc1 afar",
        *(lacks_a_fence if visit.shadow.paths.matter_to(visit.site) else ()),
        *near,
        "s_branch sorted",
        "afar:",
        f"s_sub_u32 {{k[1]}}, {{slot_rows}}, {layout.HEARD}",
        "s_buffer_load_dword {hit[0]}, {book}, {k[1]} glc",
        f"s_lshr_b32 {{hit[1]}}, {{who}}, {report_buffer.WAVE_BITS}",
        "s_waitcnt lgkmcnt(0)",
        "s_cmp_gt_u32 {hit[0]}, {hit[1]}",
        "sorted:",
    ]

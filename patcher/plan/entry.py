"""The wave's entry: what the descriptor must provide, and the probe ABI's part of the entry probe."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

from cdna.codeobject import Descriptor
from cdna.isa import File, Operand
from patcher import abi
from patcher.assembly import names_in, with_prefixed_labels
from patcher.plan.needs import BUFFER
from patcher.probes import Clobber, Hook, Probe, ProbeError, sgprs, vgprs

_PROVIDED = {
    "dispatch_ptr": "dispatch_ptr",
    "dispatch_id": "dispatch_id",
    "kernarg_ptr": "kernarg_segment_ptr",
    "workgroup_x": "workgroup_id_x",
    "workgroup_y": "workgroup_id_y",
    "workgroup_z": "workgroup_id_z",
}

# The key is abi.dispatch_key's. A slot is never given back, so a wave that sees its key in the first slot
# need not claim it. A stale value only sends it on to the vector atomics, which are coherent across the
# device.
_CLAIM = Probe(
    f"""
    s_load_dwordx2 {{_seen}}, {{_table}}, {abi.HEADER.size} glc
    s_load_dwordx2 {{buffer}}, {{_table}}, {abi.HEADER.size + 8}
    s_lshr_b64 {{_key}}, {{dispatch_ptr}}, 6
    s_lshl_b32 {{_slot}}, {{dispatch_id[0]}}, 10
    s_or_b32 {{_key[1]}}, {{_key[1]}}, {{_slot}}
    s_waitcnt lgkmcnt(0)
    s_cmp_eq_u64 {{_seen}}, {{_key}}
    s_cbranch_scc1 done
    s_load_dword {{_left}}, {{_table}}, 0
    s_mov_b64 {{buffer}}, 0
    s_waitcnt lgkmcnt(0)
    s_cmp_eq_u32 {{_left}}, 0
    s_cbranch_scc1 done
    s_mov_b32 {{_slot}}, {abi.HEADER.size}
    s_mov_b64 {{_slots[0:1]}}, {{_table}}
    s_mov_b32 {{_slots[2]}}, {abi.TABLE_SIZE}
    s_mov_b32 {{_slots[3]}}, 0x20000
    v_mbcnt_lo_u32_b32 {{_at}}, -1, 0
    v_mbcnt_hi_u32_b32 {{_at}}, -1, {{_at}}
    v_mul_u32_u24 {{_at}}, {abi.TABLE_SIZE}, {{_at}}      ; all lanes but the first fail the range check
    next:
    v_mov_b32 {{_swap[0]}}, {{_key[0]}}
    v_mov_b32 {{_swap[1]}}, {{_key[1]}}
    v_mov_b32 {{_swap[2]}}, 0
    v_mov_b32 {{_swap[3]}}, 0
    buffer_atomic_cmpswap_x2 {{_swap}}, {{_at}}, {{_slots}}, {{_slot}} offen sc0
    s_waitcnt vmcnt(0)
    v_readfirstlane_b32 {{_seen[0]}}, {{_swap[0]}}
    v_readfirstlane_b32 {{_seen[1]}}, {{_swap[1]}}
    s_cmp_eq_u64 {{_seen}}, {{_key}}
    s_cbranch_scc1 found
    s_cmp_eq_u64 {{_seen}}, 0
    s_cbranch_scc1 found
    s_add_u32 {{_slot}}, {{_slot}}, {abi.SLOT.size}
    s_sub_u32 {{_left}}, {{_left}}, 1
    s_cmp_lg_u32 {{_left}}, 0
    s_cbranch_scc1 next
    v_mov_b32 {{_swap[0]}}, 1
    buffer_atomic_add {{_swap[0]}}, {{_at}}, {{_slots}}, 0 offen offset:4
    s_branch done
    found:
    s_add_u32 {{_slot}}, {{_slot}}, 8
    s_load_dwordx2 {{buffer}}, {{_table}}, {{_slot}}
    s_waitcnt lgkmcnt(0)
    done:
    """,
    {
        "_left": sgprs(1),
        "_slot": sgprs(1),
        "_slots": sgprs(4),
        "_key": sgprs(2),
        "_seen": sgprs(2),
        "_at": vgprs(1),
        "_swap": vgprs(4),
    },
    Clobber.SCC,
)

# From byte 4, an AQL packet has three 16-bit workgroup sizes, a gap, and three 32-bit grid sizes.
# A workgroup at the grid's edge has only what is left, and its waves are packed by that size.
_IDS = Probe(
    """
    s_load_dwordx4 {_sizes}, {dispatch_ptr}, 4
    s_load_dword {_depth}, {dispatch_ptr}, 20
    s_waitcnt lgkmcnt(0)
    s_and_b32 {_sizes[1]}, {_sizes[1]}, 0xffff
    s_mul_i32 {wave}, {_sizes[1]}, {workgroup_z}
    s_sub_u32 {_depth}, {_depth}, {wave}
    s_min_u32 {_depth}, {_depth}, {_sizes[1]}
    s_lshr_b32 {_sizes[1]}, {_sizes[0]}, 16
    s_mul_i32 {wave}, {_sizes[1]}, {workgroup_y}
    s_sub_u32 {_sizes[3]}, {_sizes[3]}, {wave}
    s_min_u32 {_sizes[1]}, {_sizes[1]}, {_sizes[3]}
    s_and_b32 {_sizes[0]}, {_sizes[0]}, 0xffff
    s_mul_i32 {wave}, {_sizes[0]}, {workgroup_x}
    s_sub_u32 {_sizes[2]}, {_sizes[2]}, {wave}
    s_min_u32 {_sizes[0]}, {_sizes[0]}, {_sizes[2]}
    s_mul_i32 {workgroup_size}, {_sizes[0]}, {_sizes[1]}
    s_mul_i32 {workgroup_size}, {workgroup_size}, {_depth}
    v_readfirstlane_b32 {_sizes[2]}, {workitem}
    s_bfe_u32 {wave}, {_sizes[2]}, 0xa0014      ; z: 10 bits from bit 20
    s_mul_i32 {wave}, {wave}, {_sizes[1]}
    s_bfe_u32 {_sizes[3]}, {_sizes[2]}, 0xa000a
    s_add_u32 {wave}, {wave}, {_sizes[3]}
    s_mul_i32 {wave}, {wave}, {_sizes[0]}
    s_and_b32 {_sizes[3]}, {_sizes[2]}, 0x3ff
    s_add_u32 {wave}, {wave}, {_sizes[3]}
    s_lshr_b32 {wave}, {wave}, 6
    """,
    {"_sizes": sgprs(4), "_depth": sgprs(1), "wave": sgprs(1), "workgroup_size": sgprs(1)},
    Clobber.SCC,
)


# A wave whose first lane has no y and no z needs none of that.
_WAVE = Probe(
    f"""
    v_readfirstlane_b32 {{wave}}, {{workitem}}
    s_lshr_b32 {{wave}}, {{wave}}, 6
    s_cmp_lt_u32 {{wave}}, 16
    s_cbranch_scc1 known
    {_IDS.text}
    known:
    """,
    _IDS.temporaries,
    Clobber.SCC,
)


def entry_descriptor(original: Descriptor, *, has_probe: bool) -> Descriptor:
    """The descriptor with what the prologue needs. Without preload, all of that fits in 16 user SGPRs."""
    if has_probe:
        enabled = {f"enable_sgpr_{name}": 1 for name in _PROVIDED.values()}
        wanted = replace(original, enable_vgpr_workitem_id=2, **enabled)
    elif original.kernarg_preload_length:
        wanted = replace(original, enable_sgpr_kernarg_segment_ptr=1)
    else:
        return original
    wanted = replace(wanted, kernarg_preload_length=0, kernarg_preload_offset=0)
    return replace(wanted, user_sgpr_count=sum(map(len, wanted.user_sgprs.values())))


def spare_pair(*descriptors: Descriptor) -> int:
    """The first SGPR pair above all entry registers, which is the prologue's own."""
    end = max((run.stop for each in descriptors for run in each.initial_sgprs.values()), default=0)
    return end + end % 2


@cache
def entry_hook(probe: Probe | None, keeps_buffer: bool, descriptor: Descriptor, table: int) -> Hook:
    """The engine's entry probe, behind the code for the built-ins that it names."""
    initial = descriptor.initial_sgprs
    operands = {
        name: Operand(name, File.SGPR, initial[field].start, len(initial[field]))
        for name, field in _PROVIDED.items()
    }
    operands["workitem"] = Operand("workitem", File.VGPR, 0)
    operands["_table"] = Operand("_table", File.SGPR, table, 2)
    return Hook(_entry_probe(probe, keeps_buffer), operands=operands)


@cache
def _entry_probe(probe: Probe | None, keeps_buffer: bool) -> Probe:
    named = names_in(probe.text) if probe else set()
    parts = [_CLAIM] * (keeps_buffer or BUFFER in named)
    parts += [_IDS] if "workgroup_size" in named else [_WAVE] * ("wave" in named)
    parts += [probe] if probe else []
    temporaries = {} if keeps_buffer else {BUFFER: sgprs(2)}
    clobbers = Clobber.NONE
    for part in parts:
        if shared := temporaries.keys() & part.temporaries.keys():
            raise ProbeError(f"The name {min(shared)} is built in.")
        temporaries |= part.temporaries
        clobbers |= part.clobbers
    texts = (with_prefixed_labels(part.text, f"part{index}") for index, part in enumerate(parts))
    return Probe("\n".join(texts), temporaries, clobbers)

"""Probe code that computes the address of each lane of an access.

The code leaves the address in `{at}` and the lanes that touch shared memory in `{lanes}`. An LDS address
has -1 as its high half. It uses `{k}`, and overwrites SCC but neither EXEC nor VCC, so a probe that
rarely reaches it pays nothing for saving them. A scalar access appears in every active lane.
"""

from cdna.isa import MemoryAccess
from cdna.isa.memory import AddressMode
from engines.patching.operands import Names
from patcher.probes import sgprs, vgprs

TEMPORARIES = {"at": vgprs(2), "lanes": sgprs(2), "k": sgprs(2)}

_ADD_TID_BIT = 23  # in a descriptor's fourth dword
_SWIZZLE_BIT = 31  # in its second
_STRIDE_FIELD = 14 << 16 | 16  # as s_bfe takes it: 14 bits from bit 16 of the second dword
_STRIDE_EXTENSION = 4 << 16 | 15  # in the fourth: where the lane's number is added, the data format
_INDEX_STRIDE_FIELD = 2 << 16 | 21  # in the fourth: so many lanes, 8 to 64, have their dwords side by side


def locate(access: MemoryAccess, names: Names, piece: int = 0) -> list[str]:
    """Where one piece of an access begins. For a direct-to-LDS load this is the source.

    A buffer's lanes count only if all their bytes pass the range check. Buffers that swizzle or add the
    lane's number give no lanes: see `locate_byte`.
    """
    match access.mode:
        case AddressMode.DS | AddressMode.DS_LANE | AddressMode.DS_COUNTER:
            return _in_lds(lds_offset(access, names, piece))
        case AddressMode.GLOBAL:
            return _global(access, names)
        case AddressMode.FLAT:
            return _flat(access, names)
        case AddressMode.BUFFER:
            return _buffer(access, names)
        case AddressMode.SCALAR | AddressMode.SCALAR_BUFFER:
            return _scalar(access, names)
    raise ValueError(f"The addressing {access.mode.value} reaches no shared memory.")


def locate_low_half(access: MemoryAccess, names: Names) -> list[str]:
    """Like `locate`, but it need not set `{at[1]}`."""
    is_buffer = access.mode is AddressMode.BUFFER
    return _buffer(access, names, is_low_half=True) if is_buffer else locate(access, names)


def locate_byte(access: MemoryAccess, names: Names, byte: str) -> list[str]:
    """Where one byte of an access to memory is, for every kind of buffer, and with the range check made
    dword by dword. `byte` is an SGPR. This also uses `{r}`, `{hit}` and the VGPR pair `{c[0:1]}`.
    """
    if access.mode is AddressMode.BUFFER:
        return _byte_of_buffer(access, names, byte)
    lines = [*locate(access, names), f"s_mov_b32 {{k[0]}}, {byte}", "s_mov_b32 {k[1]}, 0"]
    lines.append("v_lshl_add_u64 {at}, {at}, 0, {k}")
    if access.mode is not AddressMode.SCALAR_BUFFER:
        return lines
    assert access.srsrc is not None
    _, high, records, _ = names.dwords(access.srsrc)
    return [
        *lines,
        f"s_bfe_u32 {{k[0]}}, {high}, {_STRIDE_FIELD}",
        "s_max_u32 {k[0]}, {k[0]}, 1",
        f"s_mul_hi_u32 {{r[0]}}, {{k[0]}}, {records}",
        f"s_mul_i32 {{k[0]}}, {{k[0]}}, {records}",
        "s_cmp_eq_u32 {r[0]}, 0",
        "s_cselect_b32 {k[0]}, {k[0]}, -1",
        f"s_add_u32 {{k[1]}}, {_scalar_offset(access, names)}, {names.constant(access.offset)}",
        "s_and_b32 {k[1]}, {k[1]}, -4",
        f"s_add_u32 {{k[1]}}, {{k[1]}}, {access.width - 4 if access.atomic else byte}",
        "s_and_b32 {k[1]}, {k[1]}, -4",
        "s_cmp_lt_u32 {k[1]}, {k[0]}",
        "s_cselect_b64 {lanes}, exec, 0",
    ]


def lds_offset(access: MemoryAccess, names: Names, piece: int = 0) -> list[str]:
    """Only `{at[0]}`, for a `ds_*` instruction."""
    offset = access.offset + access.pieces[piece].offset
    if access.mode is AddressMode.DS:
        return [f"v_add_u32 {{at[0]}}, {names.constant(offset)}, {names.operand(access.vaddr)}"]
    return _from_m0(0xFFFF, offset, 4 if access.mode is AddressMode.DS_LANE else 0)


def delivery_offset(access: MemoryAccess, m0: str = "m0") -> list[str]:
    """Only `{at[0]}`, for a direct-to-LDS load. `m0` is a register with the value that it finds in M0."""
    return _from_m0(0x3FFFF, access.offset, access.lds_stride, m0)


def is_per_lane(access: MemoryAccess, names: Names) -> list[str]:
    """Sets SCC if a buffer swizzles or adds the lane's number."""
    assert access.srsrc is not None
    _, second, _, fourth = names.dwords(access.srsrc)
    return [
        f"s_lshl_b32 {{k[0]}}, {fourth}, {_SWIZZLE_BIT - _ADD_TID_BIT}",
        f"s_or_b32 {{k[0]}}, {{k[0]}}, {second}",
        f"s_bitcmp1_b32 {{k[0]}}, {_SWIZZLE_BIT}",
    ]


def _in_lds(low_half: list[str]) -> list[str]:
    return [*low_half, "v_mov_b32 {at[1]}, -1", "s_mov_b64 {lanes}, exec"]


def _from_m0(mask: int, offset: int, stride: int, m0: str = "m0") -> list[str]:
    return [
        f"s_and_b32 {{k[0]}}, {m0}, {mask}",
        *([f"s_add_i32 {{k[0]}}, {{k[0]}}, {offset}"] if offset else ()),
        "v_mbcnt_lo_u32_b32 {at[0]}, -1, 0",
        "v_mbcnt_hi_u32_b32 {at[0]}, -1, {at[0]}",
        f"v_mad_u32_u24 {{at[0]}}, {{at[0]}}, {stride}, {{k[0]}}",
    ]


def _global(access: MemoryAccess, names: Names) -> list[str]:
    assert access.vaddr is not None
    vaddr, offset, sign = names.operand(access.vaddr), names.constant(access.offset), -(access.offset < 0)
    if access.saddr is None:
        lines = [f"s_mov_b32 {{k[0]}}, {offset}", f"s_mov_b32 {{k[1]}}, {sign}"]
    else:
        low, high = names.dwords(access.saddr)
        lines = [
            f"s_add_u32 {{k[0]}}, {low}, {offset}",
            f"s_addc_u32 {{k[1]}}, {high}, {sign}",
            f"v_mov_b32 {{at[0]}}, {vaddr}",
            "v_mov_b32 {at[1]}, 0",
        ]
        vaddr = "{at}"
    return [*lines, f"v_lshl_add_u64 {{at}}, {vaddr}, 0, {{k}}", "s_mov_b64 {lanes}, exec"]


def _flat(access: MemoryAccess, names: Names) -> list[str]:
    assert access.vaddr is not None
    _, high = names.dwords(access.vaddr)
    return [
        *_global(access, names),
        "s_mov_b64 {k}, src_private_base",
        f"v_cmp_ne_u32_e64 {{lanes}}, {{k[1]}}, {high}",
        "s_mov_b64 {k}, src_shared_base",
        f"v_cmp_eq_u32_e64 {{k}}, {{k[1]}}, {high}",
        "v_cndmask_b32_e64 {at[1]}, {at[1]}, -1, {k}",
    ]


def _buffer_offset(access: MemoryAccess, names: Names) -> str:
    offset = names.constant(access.offset)
    if access.offen and access.vaddr:
        return f"v_add_u32 {{at[0]}}, {offset}, {names.dwords(access.vaddr)[-1]}"
    return f"v_mov_b32 {{at[0]}}, {offset}"


def _buffer_base(access: MemoryAccess, names: Names) -> list[str]:
    """Into `{k}`, with the scalar offset."""
    assert access.srsrc is not None
    low, high, _, _ = names.dwords(access.srsrc)
    soffset = names.operand(access.soffset)
    lines = [f"s_and_b32 {{k[1]}}, {high}, 0xffff", f"s_add_u32 {{k[0]}}, {low}, {soffset}"]
    return lines + ["s_addc_u32 {k[1]}, {k[1]}, 0"] * (soffset != "0")


def _buffer(access: MemoryAccess, names: Names, *, is_low_half: bool = False) -> list[str]:
    assert access.srsrc is not None
    _, high, records, _ = names.dwords(access.srsrc)
    vaddr, soffset = names.dwords(access.vaddr) if access.vaddr else [], names.operand(access.soffset)
    is_plain = access.offen and not access.offset and not access.idxen
    offset, lines = (vaddr[-1], []) if is_plain else ("{at[0]}", [_buffer_offset(access, names)])
    if access.idxen:
        lines += [
            f"v_cmp_gt_u32_e64 {{lanes}}, {records}, {vaddr[0]}",
            f"s_bfe_u32 {{k[0]}}, {high}, {_STRIDE_FIELD}",
            f"v_mul_lo_u32 {{at[1]}}, {vaddr[0]}, {{k[0]}}",
            "v_add_u32 {at[0]}, {at[0]}, {at[1]}",
        ]
    else:
        if soffset != "0":
            lines += [f"s_sub_u32 {{k[0]}}, {records}, {soffset}", "s_cselect_b32 {k[0]}, 0, {k[0]}"]
            records = "{k[0]}"
        lines += [
            f"s_sub_u32 {{k[0]}}, {records}, {access.width}",
            f"v_cmp_ge_u32_e64 {{lanes}}, {{k[0]}}, {offset}",
            "s_cselect_b64 {lanes}, 0, {lanes}",
        ]
    if is_low_half:
        low, base = names.dwords(access.srsrc)[0], "{k[0]}"
        place = [f"s_add_u32 {base}, {low}, {soffset}"] * (soffset != "0")
        place.append(f"v_add_u32 {{at[0]}}, {base if place else low}, {offset}")
    else:
        place = [*_buffer_base(access, names), f"v_mad_u64_u32 {{at}}, {{k}}, {offset}, 1, {{k}}"]
    return [
        *lines,
        *is_per_lane(access, names),
        "s_cselect_b64 {lanes}, 0, {lanes}",
        *place,
    ]


def _byte_of_buffer(access: MemoryAccess, names: Names, byte: str) -> list[str]:
    """`{c[0]}` is the offset, `{at[1]}` the index and `{r[0]}` the stride. An atomic is all or nothing."""
    assert access.srsrc is not None
    _, high, records, flags = names.dwords(access.srsrc)
    index = names.dwords(access.vaddr)[0] if access.idxen and access.vaddr else "0"
    by_index = [f"v_cmp_gt_u32_e64 {{hit}}, {records}, {{at[1]}}", "s_cselect_b64 {lanes}, {hit}, {lanes}"]
    return [
        _buffer_offset(access, names),
        f"s_and_b32 {{r[2]}}, {byte}, {0 if access.atomic else -4}",
        f"s_add_u32 {{k[1]}}, {{r[2]}}, {access.width if access.atomic else min(access.width, 4)}",
        f"s_sub_u32 {{k[0]}}, {records}, {names.operand(access.soffset)}",
        "s_cselect_b32 {k[0]}, 0, {k[0]}",
        "s_sub_u32 {k[0]}, {k[0]}, {k[1]}",
        "v_cmp_ge_u32_e64 {lanes}, {k[0]}, {at[0]}",
        "s_cselect_b64 {lanes}, 0, {lanes}",
        "v_add_u32 {c[0]}, {r[2]}, {at[0]}",
        f"v_mov_b32 {{at[1]}}, {index}",
        f"s_bfe_u32 {{r[0]}}, {high}, {_STRIDE_FIELD}",
        *(by_index if access.idxen else ()),
        f"s_bitcmp1_b32 {flags}, {_ADD_TID_BIT}",
        "s_cbranch_scc0 indexed",
        "v_mbcnt_lo_u32_b32 {at[1]}, -1, {at[1]}",
        "v_mbcnt_hi_u32_b32 {at[1]}, -1, {at[1]}",
        "s_mov_b64 {lanes}, exec",
        f"s_bfe_u32 {{r[1]}}, {flags}, {_STRIDE_EXTENSION}",
        "s_lshl_b32 {r[1]}, {r[1]}, 14",
        "s_or_b32 {r[0]}, {r[0]}, {r[1]}",
        "indexed:",
        f"s_bitcmp1_b32 {high}, {_SWIZZLE_BIT}",
        "s_cbranch_scc0 linear",
        f"s_bfe_u32 {{r[1]}}, {flags}, {_INDEX_STRIDE_FIELD}",
        "s_add_u32 {r[1]}, {r[1]}, 3",
        "v_bfe_u32 {at[0]}, {at[1]}, 0, {r[1]}",
        "v_lshrrev_b32 {at[1]}, {r[1]}, {at[1]}",
        "v_and_b32 {c[1]}, 3, {c[0]}",
        "v_lshl_or_b32 {at[0]}, {at[0]}, 2, {c[1]}",
        "v_and_b32 {c[0]}, -4, {c[0]}",
        "v_lshl_add_u32 {c[0]}, {c[0]}, {r[1]}, {at[0]}",
        "s_lshl_b32 {r[0]}, {r[0]}, {r[1]}",
        "linear:",
        f"s_sub_u32 {{r[2]}}, {byte}, {{r[2]}}",
        "v_add_u32 {c[0]}, {r[2]}, {c[0]}",
        "v_mov_b32 {c[1]}, 0",
        "v_mad_u64_u32 {c[0:1]}, {k}, {at[1]}, {r[0]}, {c[0:1]}",
        *_buffer_base(access, names),
        "v_lshl_add_u64 {at}, {c[0:1]}, 0, {k}",
    ]


def _scalar_offset(access: MemoryAccess, names: Names) -> str:
    return names.operand(access.soffset) if access.soffset else "0"


def _scalar(access: MemoryAccess, names: Names) -> list[str]:
    base = access.saddr or access.srsrc
    assert base is not None
    low, high, *rest = names.dwords(base)
    soffset = _scalar_offset(access, names)
    lines = ["s_mov_b64 {lanes}, exec", f"s_mov_b32 {{k[1]}}, {high}"]
    if rest:
        lines = [
            f"s_add_u32 {{k[0]}}, {soffset}, {access.offset + access.width}",
            f"s_cmp_le_u32 {{k[0]}}, {rest[0]}",
            "s_cselect_b64 {lanes}, exec, 0",
            f"s_and_b32 {{k[1]}}, {high}, 0xffff",
        ]
    return [
        *lines,
        f"s_add_u32 {{k[0]}}, {low}, {soffset}",
        "s_addc_u32 {k[1]}, {k[1]}, 0",
        f"s_add_u32 {{k[0]}}, {{k[0]}}, {names.constant(access.offset)}",
        f"s_addc_u32 {{k[1]}}, {{k[1]}}, {-(access.offset < 0)}",
        "s_and_b32 {k[0]}, {k[0]}, -4",
        "v_mov_b64 {at}, {k}",
    ]

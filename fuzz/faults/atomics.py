"""Faults in atomics and compare-exchanges. Each gives None for an instruction that it cannot express."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache

from cdna.isa import Instruction, MemoryAccess, Operand, Unit, access_of, registers
from cdna.isa.memory import AddressMode, Atomic
from fuzz.faults.edits import first_valid
from patcher.probes import Clobber, Probe, sgprs, vgprs

BITWISE = (Atomic.AND, Atomic.OR, Atomic.XOR)

_WAIT = "s_waitcnt vmcnt(0) lgkmcnt(0)"
_VOLATILE_WAIT = "s_waitcnt vmcnt(0)"
# What each operation is mistaken for, in order of preference, as mnemonics spell it.
_MISTAKES = {
    "add": ("sub", "max"),
    "sub": ("add",),
    "rsub": ("sub",),
    "inc": ("dec",),
    "dec": ("inc",),
    "and": ("or",),
    "or": ("and",),
    "xor": ("or",),
    "swap": ("add",),
    "min": ("max",),
    "max": ("min",),
    "smin": ("smax",),
    "smax": ("smin",),
    "umin": ("umax",),
    "umax": ("umin",),
}
_VERB = re.compile(rf"(?<=_)({'|'.join(_MISTAKES)})(?=_|$)")

# How the new value comes from the old one and the data, for each dword that is independent of the others.
_DWORDWISE = {Atomic.AND: "and_b32", Atomic.OR: "or_b32", Atomic.XOR: "xor_b32"}
_SINGLE = {
    (Atomic.ADD, "u32"): "add_u32",
    (Atomic.SUB, "u32"): "sub_u32",
    **{(each, kind): f"{each.value}_{kind}" for each in (Atomic.MIN, Atomic.MAX) for kind in ("u32", "i32")},
}
_VECTOR = {
    (Atomic.ADD, "u64"): ["v_lshl_add_u64 {new}, {old}, 0, {data}"],
    (Atomic.SUB, "u64"): [
        "v_sub_co_u32 {new[0]}, vcc, {old[0]}, {data[0]}",
        "v_subb_co_u32 {new[1]}, vcc, {old[1]}, {data[1]}, vcc",
    ],
    (Atomic.ADD, "pk_f16"): ["v_pk_add_f16 {new}, {old}, {data}"],
    (Atomic.INC, "u32"): [
        "v_add_u32 {new}, 1, {old}",
        "v_cmp_lt_u32 vcc, {old}, {data}",
        "v_cndmask_b32 {new}, 0, {new}, vcc",
    ],
    (Atomic.DEC, "u32"): ["v_add_u32 {new}, -1, {old}", "v_min_u32 {new}, {new}, {data}"],
    **{
        (each, kind): [f"v_{each.value}_{kind} {{new}}, {{old}}, {{data}}"]
        for each in (Atomic.ADD, Atomic.MIN, Atomic.MAX)
        for kind in ("f32", "f64")
    },
}
_PACKED_BF16_ADD = [
    "v_lshlrev_b32 {new}, 16, {old}",
    "v_lshlrev_b32 {spare}, 16, {data}",
    "v_add_f32 {new}, {new}, {spare}",
    "v_and_b32 {spare}, 0xffff0000, {old}",
    "v_and_b32 {data}, 0xffff0000, {data}",
    "v_add_f32 {spare}, {spare}, {data}",
    "v_cvt_pk_bf16_f32 {new}, {new}, {spare}",
]


@cache
def with_wrong_operation(instruction: Instruction) -> Probe | None:
    access, mnemonic = access_of(instruction), instruction.mnemonic
    if access is None or access.compared is not None:
        return None
    verb = _VERB.search(mnemonic)
    names = [_VERB.sub(other, mnemonic) for other in _MISTAKES[verb[1]]] if verb else []
    # Where the type has no other operation, the bits are taken for an integer.
    if access.mode is AddressMode.DS:
        names.append(f"ds_add{'_rtn' * access.returns}_u{8 * access.width}")
    else:
        names.append(f"{mnemonic.partition('_atomic_')[0]}_atomic_swap{'_x2' * (access.width == 8)}")
    return first_valid(instruction, *(instruction.text.replace(mnemonic, name, 1) for name in names))


@cache
def split(instruction: Instruction, volatile: bool = False) -> Probe | None:
    """A load, the same arithmetic, and a store. They are plain, or as LLVM compiles `volatile`."""
    access = access_of(instruction)
    if access is None or len(access.pieces) != 1 or access.pieces[0].data is None:
        return None
    dwords, scalar = access.width // 4, instruction.unit is Unit.SMEM
    transfers, arithmetic = _transfers(access), _arithmetic(instruction, access)
    if transfers is None or arithmetic is None:
        return None
    if volatile:
        if instruction.unit is not Unit.VMEM:  # only there does it differ from plain
            return None
        transfers = f"{transfers[0]} sc0 sc1\n{_VOLATILE_WAIT}", f"{transfers[1]} sc0 sc1\n{_VOLATILE_WAIT}"
    data, result = access.pieces[0].data if access.stored is None else access.stored, access.pieces[0].result
    lines = [transfers[0], *_copy("data", data, dwords)]
    if access.compared is not None:
        lines += _copy("spare", access.compared, dwords)
    lines += [_WAIT, *arithmetic, transfers[1]]
    if result is not None:
        # A scalar store may read its registers late.
        lines += [_WAIT] * scalar + _copy_back(result, "old", dwords)
    elif scalar:
        lines.append(_WAIT)
    shape = sgprs(dwords) if scalar else vgprs(dwords)
    temporaries = dict.fromkeys(("old", "new", "data", "spare"), shape)
    return Probe("\n".join(lines), temporaries, Clobber.SCC if scalar else Clobber.VCC)


@cache
def failing(instruction: Instruction) -> Probe | None:
    """The comparand is inverted, so the exchange fails just where it should have succeeded."""
    access = access_of(instruction)
    if access is None or access.compared is None or access.stored is None:
        return None
    dwords = access.width // 4
    others = registers.span(access.stored, dwords) | (access.vaddr.mask if access.vaddr else 0)
    if registers.span(access.compared, dwords) & others or access.compared >= registers.AGPR0:
        return None
    scalar = instruction.unit is Unit.SMEM
    numbers = range(access.compared, access.compared + dwords)
    invert = {
        each: f"{'s' if scalar else 'v'}_not_b32 {registers.name(each)}, {registers.name(each)}"
        for each in numbers
    }
    restore = [line for each, line in invert.items() if not instruction.writes >> each & 1]
    lines = [*invert.values(), instruction.text, *[_WAIT] * scalar, *restore]
    return Probe("\n".join(lines), clobbers=Clobber.SCC if scalar else Clobber.NONE)


@cache
def ignored(instruction: Instruction) -> Probe | None:
    """The result becomes the comparand, so the kernel believes that every exchange succeeded."""
    access = access_of(instruction)
    if access is None or access.compared is None or access.pieces[0].result is None:
        return None
    dwords = access.width // 4
    lines = [*_copy("expected", access.compared, dwords), instruction.text, _WAIT]
    lines += _copy_back(access.pieces[0].result, "expected", dwords)
    return Probe("\n".join(lines), {"expected": (sgprs if instruction.unit is Unit.SMEM else vgprs)(dwords)})


def _copy(name: str, first: int, dwords: int) -> list[str]:
    move = "s_mov_b32" if first < registers.VGPR0 else "v_mov_b32"
    move = "v_accvgpr_read_b32" if first >= registers.AGPR0 else move
    return [f"{move} {{{name}[{dword}]}}, {registers.name(first + dword)}" for dword in range(dwords)]


def _copy_back(first: int, name: str, dwords: int) -> list[str]:
    move = "s_mov_b32" if first < registers.VGPR0 else "v_mov_b32"
    move = "v_accvgpr_write_b32" if first >= registers.AGPR0 else move
    return [f"{move} {registers.name(first + dword)}, {{{name}[{dword}]}}" for dword in range(dwords)]


def _spelled(operand: Operand | None) -> str:
    if operand is None:
        return "off"
    return registers.name(operand.number, operand.dwords) if operand.is_register else str(operand.signed)


def _transfers(access: MemoryAccess) -> tuple[str, str] | None:
    """A load into `{old}` and a store of `{new}`, at the atomic's address and with no scope."""
    size, offset = "dword" if access.width == 4 else "dwordx2", f"offset:{access.offset}"
    vaddr, base = _spelled(access.vaddr), _spelled(access.saddr or access.srsrc)
    match access.mode:
        case AddressMode.DS:
            bits = 8 * access.width
            return f"ds_read_b{bits} {{old}}, {vaddr} {offset}", f"ds_write_b{bits} {vaddr}, {{new}} {offset}"
        case AddressMode.FLAT:
            return (
                f"flat_load_{size} {{old}}, {vaddr} {offset}",
                f"flat_store_{size} {vaddr}, {{new}} {offset}",
            )
        case AddressMode.GLOBAL:
            load = f"global_load_{size} {{old}}, {vaddr}, {base} {offset}"
            return load, f"global_store_{size} {vaddr}, {{new}}, {base} {offset}"
        case AddressMode.BUFFER:
            enabled = " idxen" * access.idxen + " offen" * access.offen
            where = f"{vaddr}, {base}, {_spelled(access.soffset)}{enabled} {offset}"
            return f"buffer_load_{size} {{old}}, {where}", f"buffer_store_{size} {{new}}, {where}"
        case AddressMode.SCALAR | AddressMode.SCALAR_BUFFER:
            family = "s" if access.mode is AddressMode.SCALAR else "s_buffer"
            where = (
                f"{base}, {_spelled(access.soffset)} {offset}"
                if access.soffset
                else f"{base}, {access.offset}"
            )
            return f"{family}_load_{size} {{old}}, {where}", f"{family}_store_{size} {{new}}, {where}"
    return None


def _arithmetic(instruction: Instruction, access: MemoryAccess) -> Sequence[str] | None:
    """Computes `{new}` from `{old}` and `{data}`; a compare-exchange has its comparand in `{spare}`."""
    unit, bits = "s" if instruction.unit is Unit.SMEM else "v", 8 * access.width
    dwords = range(access.width // 4)
    if access.atomic is None:
        return None
    key = access.atomic, access.element
    if access.atomic is Atomic.SWAP:
        return [f"{unit}_mov_b{bits} {{new}}, {{data}}"]
    if access.atomic in _DWORDWISE:
        operation = f"{unit}_{_DWORDWISE[access.atomic]}"
        return [f"{operation} {{new[{each}]}}, {{old[{each}]}}, {{data[{each}]}}" for each in dwords]
    if key in _SINGLE:
        return [f"{unit}_{_SINGLE[key]} {{new}}, {{old}}, {{data}}"]
    if unit == "s":
        if access.atomic is Atomic.COMPARE_SWAP:
            return [f"s_cmp_eq_u{bits} {{old}}, {{spare}}", f"s_cselect_b{bits} {{new}}, {{data}}, {{old}}"]
        if key == (Atomic.INC, "u32"):
            return [
                "s_add_u32 {new}, {old}, 1",
                "s_cmp_lt_u32 {old}, {data}",
                "s_cselect_b32 {new}, {new}, 0",
            ]
        return (
            ["s_sub_u32 {new}, {old}, 1", "s_min_u32 {new}, {new}, {data}"]
            if key == (Atomic.DEC, "u32")
            else None
        )
    if access.atomic is Atomic.COMPARE_SWAP:
        selects = [
            f"v_cndmask_b32 {{new[{each}]}}, {{old[{each}]}}, {{data[{each}]}}, vcc" for each in dwords
        ]
        return [f"v_cmp_eq_{access.element} vcc, {{old}}, {{spare}}", *selects]
    if key == (Atomic.ADD, "pk_bf16") and instruction.target.converts_to_bf16:
        return _PACKED_BF16_ADD
    return _VECTOR.get(key)

"""Symbolic semantics of the instructions that save, restore and branch. All others only clobber."""

from __future__ import annotations

from collections.abc import Callable

from cdna.flow import VectorMode
from cdna.isa import Extension, Instruction, Operand, access_of, registers
from cdna.isa.registers import EXEC, SCC
from patcher.validate.terms import (
    UNKNOWN,
    WORD,
    SymbolicState,
    Tag,
    Term,
    Vector,
    invert,
    read_lane,
    write_lane,
)

Semantics = Callable[[SymbolicState, Instruction], None]

_MODE_REGISTER = 1
_SWITCHES = int(VectorMode.VSKIP | VectorMode.INDEXED)
_ADDRESS_BITS = (1 << 64) - 1


def semantics_of(instruction: Instruction, addresses: bool) -> Semantics | None:
    """Without `addresses`, what only computes pointers and entry registers is left out."""
    if instruction.extension is not Extension.NONE:
        return None
    if any(operand.neg or operand.abs for operand in instruction.operands):
        return None
    if instruction.modifier("clamp") or instruction.modifier("omod"):
        return None
    return (_OF_ADDRESSES.get(instruction.mnemonic) if addresses else None) or _SEMANTICS.get(
        instruction.mnemonic
    )


def scratch_offset(state: SymbolicState, instruction: Instruction) -> int | None:
    """Where a scratch access starts, if that is the same known place in every lane."""
    access = access_of(instruction)
    if access is None or access.vaddr is not None:
        return None
    base = 0 if access.saddr is None else state.scalar(access.saddr)
    return base + access.offset if isinstance(base, int) else None


def _put(state: SymbolicState, instruction: Instruction, *values: Term, scc: Term = None) -> None:
    """Writes the scalar result, and SCC if the instruction does."""
    destination = instruction.operands[0]
    for dword, value in enumerate(values):
        state.set(destination.index + dword, value)
    if instruction.writes & registers.SCC_MASK:
        state.set(SCC, scc)


def _dwords(state: SymbolicState, operand: Operand, count: int) -> list[Term]:
    return [state.scalar(operand, dword) for dword in range(count)]


def _move(state: SymbolicState, instruction: Instruction) -> None:
    destination, source = instruction.operands
    _put(state, instruction, *_dwords(state, source, destination.dwords))


def _move_short(state: SymbolicState, instruction: Instruction) -> None:
    _put(state, instruction, instruction["simm16"].signed & WORD)


def _not(state: SymbolicState, instruction: Instruction) -> None:
    destination, source = instruction.operands
    _put(state, instruction, *map(invert, _dwords(state, source, destination.dwords)))


def _select(state: SymbolicState, instruction: Instruction) -> None:
    destination, first, second = instruction.operands
    scc = state.get(SCC)
    if isinstance(scc, int):
        _put(state, instruction, *_dwords(state, first if scc else second, destination.dwords))
    else:
        state.forget(instruction.writes)


def _save_exec(state: SymbolicState, instruction: Instruction) -> None:
    old = state.get(EXEC), state.get(EXEC + 1)
    fills = (
        instruction.mnemonic == "s_or_saveexec_b64" and _dwords(state, instruction["src0"], 2) == [WORD] * 2
    )
    _put(state, instruction, *old)
    for half in (EXEC, EXEC + 1):
        state.set(half, WORD if fills else None)


def _compare(state: SymbolicState, instruction: Instruction) -> None:
    left, right = (state.scalar(operand) for operand in instruction.operands)
    result = None
    if isinstance(left, int) and isinstance(right, int):
        result = int((left == right) == ("_eq_" in instruction.mnemonic))
    state.set(SCC, result)


def _test_bit(state: SymbolicState, instruction: Instruction) -> None:
    bits, which = (state.scalar(operand) for operand in instruction.operands)
    result = None
    if isinstance(bits, int) and isinstance(which, int):
        result = int(bits >> (which & 31) & 1 == ("bitcmp1" in instruction.mnemonic))
    state.set(SCC, result)


def _tagged(term: Term, tag: Tag) -> tuple[int, ...] | None:
    return term[1:] if isinstance(term, tuple) and term[0] is tag else None


def _add(state: SymbolicState, instruction: Instruction) -> None:
    low, addend = _tagged(state.scalar(instruction["src0"]), Tag.LOW), state.scalar(instruction["src1"])
    if low and isinstance(addend, int):
        _put(state, instruction, (Tag.LOW, low[0] + addend & WORD), scc=(Tag.CARRY, low[0], addend))
    else:
        state.forget(instruction.writes)


def _add_with_carry(state: SymbolicState, instruction: Instruction) -> None:
    high, addend = _tagged(state.scalar(instruction["src0"]), Tag.HIGH), state.scalar(instruction["src1"])
    carry = _tagged(state.get(SCC), Tag.CARRY)
    if high and carry and high[0] == carry[0] and isinstance(addend, int):
        _put(state, instruction, (Tag.HIGH, high[0] + (addend << 32 | carry[1]) & _ADDRESS_BITS))
    else:
        state.forget(instruction.writes)


def _subtract(state: SymbolicState, instruction: Instruction) -> None:
    left, right = (_tagged(state.scalar(instruction[role]), Tag.LOW) for role in ("src0", "src1"))
    _put(state, instruction, left[0] - right[0] & WORD if left and right else None)


def _mode_field(instruction: Instruction) -> tuple[int, int] | None:
    """The offset and the mask of the field of MODE that s_getreg or s_setreg names."""
    field = instruction["simm16"].value
    offset, size = field >> 6 & 31, (field >> 11 & 31) + 1
    return (offset, (1 << size) - 1 << offset) if field & 63 == _MODE_REGISTER else None


def _get_register(state: SymbolicState, instruction: Instruction) -> None:
    field = _mode_field(instruction)
    if field is None or field[1] & ~_SWITCHES or state.switches is None:
        state.forget(instruction.writes)
    else:
        _put(state, instruction, (state.switches & field[1]) >> field[0])


def _set_register(state: SymbolicState, instruction: Instruction) -> None:
    field, source = _mode_field(instruction), instruction["src0"]
    value = state.scalar(source) if source.is_register else source.value
    if field is None or field[1] & ~_SWITCHES:
        state.forget(registers.MODE_MASK)
        state.switches = None
    elif isinstance(value, int) and (state.switches is not None or field[1] == _SWITCHES):
        state.switches = (state.switches or 0) & ~field[1] | value << field[0] & field[1]
    else:
        state.switches = None


def _set_vskip(state: SymbolicState, instruction: Instruction) -> None:
    bits, which = (state.scalar(operand) for operand in instruction.operands)
    if isinstance(bits, int) and isinstance(which, int) and state.switches is not None:
        state.switches = state.switches & ~VectorMode.VSKIP.value | VectorMode.VSKIP.value * (
            bits >> (which & 31) & 1
        )
    else:
        state.switches = None


def _vector(state: SymbolicState, operand: Operand, dword: int = 0) -> Vector:
    vector: Vector = state.get(operand.number + dword) if operand.is_vector else UNKNOWN
    return vector


def _write_vector(state: SymbolicState, number: int, value: Vector) -> None:
    state.set(number, state.under_exec(state.get(number), value))


def _move_vector(state: SymbolicState, instruction: Instruction) -> None:
    destination, source = instruction["vdst"], instruction["src0"]
    values = [_vector(state, source, dword) for dword in range(destination.dwords)]
    for dword, value in enumerate(values):
        _write_vector(state, destination.number + dword, value)


def _mask_ids(state: SymbolicState, instruction: Instruction) -> None:
    mask, ids = state.scalar(instruction["src0"]), _tagged(_vector(state, instruction["src1"])[0], Tag.IDS)
    masked = (Tag.IDS, ids[0] & mask) if ids and isinstance(mask, int) else None
    _write_vector(state, instruction["vdst"].number, (masked, None))


def _write_lane(state: SymbolicState, instruction: Instruction) -> None:
    value, lane = state.scalar(instruction["src0"]), state.scalar(instruction["src1"])
    if isinstance(lane, int):
        halves = _vector(state, instruction["vdst"])
        state.set(instruction["vdst"].number, tuple(write_lane(half, lane & 63, value) for half in halves))
    else:
        state.forget(instruction.writes)


def _read_lane(state: SymbolicState, instruction: Instruction) -> None:
    lane = state.scalar(instruction["src1"])
    values: set[Term] = set()
    if isinstance(lane, int):
        values = {read_lane(half, lane & 63) for half in _vector(state, instruction["src0"])}
    _put(state, instruction, values.pop() if len(values) == 1 else None)


def _store_scratch(state: SymbolicState, instruction: Instruction) -> None:
    offset, data = scratch_offset(state, instruction), instruction["vdata"]
    for dword in range(data.dwords) if offset is not None else ():
        slot = (offset or 0) + 4 * dword
        state.scratch[slot] = state.under_exec(state.scratch.get(slot, UNKNOWN), _vector(state, data, dword))


def _load_scratch(state: SymbolicState, instruction: Instruction) -> None:
    offset, destination = scratch_offset(state, instruction), instruction["vdst"]
    for dword in range(destination.dwords):
        value = UNKNOWN if offset is None else state.scratch.get(offset + 4 * dword, UNKNOWN)
        _write_vector(state, destination.number + dword, value)


def _load_arguments(state: SymbolicState, instruction: Instruction) -> None:
    kernarg = [(Tag.INITIAL, "kernarg_segment_ptr", dword) for dword in range(2)]
    if instruction.operand("soffset") or _dwords(state, instruction["saddr"], 2) != kernarg:
        state.forget(instruction.writes)
        return
    offset = instruction.modifier("offset")
    _put(
        state,
        instruction,
        *((Tag.KERNARG, offset + 4 * dword) for dword in range(instruction["sdst"].dwords)),
    )


_WIDTHS = ("dword", "dwordx2", "dwordx3", "dwordx4", "dwordx8", "dwordx16")
_SEMANTICS: dict[str, Semantics] = {
    **dict.fromkeys(("s_mov_b32", "s_mov_b64"), _move),
    "s_movk_i32": _move_short,
    **dict.fromkeys(("s_not_b32", "s_not_b64"), _not),
    **dict.fromkeys(("s_cselect_b32", "s_cselect_b64"), _select),
    **dict.fromkeys(("s_or_saveexec_b64", "s_and_saveexec_b64"), _save_exec),
    **dict.fromkeys(("s_cmp_eq_u32", "s_cmp_lg_u32"), _compare),
    **dict.fromkeys(("s_bitcmp0_b32", "s_bitcmp1_b32"), _test_bit),
    "s_getreg_b32": _get_register,
    **dict.fromkeys(("s_setreg_b32", "s_setreg_imm32_b32"), _set_register),
    "s_setvskip": _set_vskip,
    **dict.fromkeys(("v_mov_b32", "v_mov_b64"), _move_vector),
    **dict.fromkeys(("v_accvgpr_read_b32", "v_accvgpr_write_b32", "v_accvgpr_mov_b32"), _move_vector),
    "v_writelane_b32": _write_lane,
    "v_readlane_b32": _read_lane,
    **{f"scratch_store_{width}": _store_scratch for width in _WIDTHS},
    **{f"scratch_load_{width}": _load_scratch for width in _WIDTHS},
}
_OF_ADDRESSES: dict[str, Semantics] = {
    "s_add_u32": _add,
    "s_addc_u32": _add_with_carry,
    "s_sub_u32": _subtract,
    "v_and_b32": _mask_ids,
    **{f"s_load_{width}": _load_arguments for width in _WIDTHS},
}

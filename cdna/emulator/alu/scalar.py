"""Scalar arithmetic, logic and compares, and the instructions that change EXEC."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from cdna import native
from cdna.emulator import state
from cdna.emulator.alu import bits
from cdna.emulator.alu.form import AluSemantics, OperandForm, Procedure, split_signature
from cdna.emulator.handler import OperandUse
from cdna.emulator.state import SCC, Op, Wave
from cdna.isa.registers import EXEC, M0, SGPR_COUNT
from cdna.native import function, i32, inline, select, type_of, u32, u64


@dataclass(frozen=True)
class Scalar:
    """`compute` takes and gives what `signature` lists.

    The inputs `scc`, `exec`, `old` (the destination), `simm` and `uimm` (simm16, extended) are no source.
    The outputs are `sdst`'s kind, `scc` and `exec`. `nonzero` takes no value: SCC says if the first is not 0.
    """

    signature: str
    compute: Callable[..., Any]
    use: OperandUse = OperandUse.COMPUTE
    fields: tuple[str, ...] = ()

    def handler(self, form: OperandForm) -> Any:
        @function
        def scalar(wave: Wave, op: Op) -> None:
            self._execute(wave, op)

        return scalar

    def _execute(self, wave: Wave, op: Op) -> None:
        inputs, outputs = split_signature(self.signature)
        implicit: dict[str, Callable[[], Any]] = {
            "scc": lambda: wave.scalars[SCC],
            "exec": lambda: state.active_lanes(wave),
            "old": lambda: state.read_pair(wave, op.sdst) if "64" in outputs[0] else wave.scalars[op.sdst],
            "simm": lambda: bits.field(op.simm16, 0, 16, extend_sign=True),
            "uimm": lambda: op.simm16,
        }
        indices = iter(range(2))
        values = [
            implicit[name]() if name in implicit else _read(wave, op, next(indices), name) for name in inputs
        ]
        computed = self.compute(*values)
        results = computed if isinstance(computed, tuple) else (computed,)
        if outputs[-1] == "nonzero":
            results = (*results, results[0] != 0)
        for name, value in zip(outputs, results, strict=True):
            if name in ("scc", "nonzero"):
                wave.scalars[SCC] = u32(value)
            elif name == "exec" or "64" in name:
                state.write_pair(wave, EXEC if name == "exec" else op.sdst, value)
            else:
                wave.scalars[op.sdst] = u32(value)


def _read(wave: Wave, op: Op, index: int, kind: str) -> Any:
    value = state.scalar64(wave, op, index) if "64" in kind else state.scalar32(wave, op, index)
    return bits.signed(value) if kind[0] == "i" else value


def _move(signature: str, compute: Callable[..., Any]) -> Scalar:
    return Scalar(signature, compute, OperandUse.MOVE)


def _with_carry(exact: u64) -> tuple[u32, bool]:
    return u32(exact), exact >> 32 != 0


def _add_signed(a: i32, b: i32) -> tuple[i32, bool]:
    return a + b, (a ^ (a + b)) & (b ^ (a + b)) < 0


def _subtract_signed(a: i32, b: i32) -> tuple[i32, bool]:
    return a - b, (a ^ b) & (a ^ (a - b)) < 0


def _shift_add(count: int, a: u32, b: u32) -> tuple[u32, bool]:
    return _with_carry((u64(a) << count) + b)


def _choose(first_wins: Callable[[Any, Any], Any], a: Any, b: Any) -> tuple[Any, bool]:
    return select(first_wins(a, b), a, b), first_wins(a, b)


def _extract(value: Any, place: u32) -> Any:
    return bits.extract(value, place, native.minimum(place >> 16 & 0x7F, type_of(value).bits))


def _quads(value: Any) -> Any:
    """For each four bits, whether any is set."""
    return native.unpack(value | value >> 1 | value >> 2 | value >> 3, type_of(value).bits)[::4]


def _repeat(flags: Any, times: int) -> Any:
    return native.pack(native.shuffle(flags, [bit // times for bit in range(type_of(flags).lanes * times)]))


def _save_exec(combine: Callable[[Any, Any], Any], mask: u64, active: u64) -> tuple[u64, u64]:
    return combine(mask, active), active


def _write_exec(combine: Callable[[Any, Any], Any], mask: u64, active: u64) -> tuple[u64, u64]:
    return combine(mask, active), combine(mask, active)


@inline
def _move_from_relative(count: int, wave: Wave, op: Op, form: OperandForm) -> None:
    index = u64(op.sources[0]) + wave.scalars[M0]
    index = index if index + count <= SGPR_COUNT else u64(0)  # a source that is out of range reads s0
    native.copy(wave.scalars + op.sdst, wave.scalars + index, 4 * count)


@inline
def _move_to_relative(count: int, wave: Wave, op: Op, form: OperandForm) -> None:
    index = u64(op.sdst) + wave.scalars[M0]
    if index + count <= SGPR_COUNT:
        native.store(wave.scalars + index, _read(wave, op, 0, f"u{32 * count}"))


_LOGIC: dict[str, Callable[[Any, Any], Any]] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "andn2": lambda a, b: a & ~b,
    "orn2": lambda a, b: a | ~b,
    "nand": lambda a, b: ~(a & b),
    "nor": lambda a, b: ~(a | b),
    "xnor": lambda a, b: ~(a ^ b),
}
_EXEC_LOGIC = {**_LOGIC, "andn1": lambda a, b: ~a & b, "orn1": lambda a, b: ~a | b}
_RELATIONS = {
    "eq": operator.eq,
    "lg": operator.ne,
    "gt": operator.gt,
    "ge": operator.ge,
    "lt": operator.lt,
    "le": operator.le,
}


def _of_width(n: int) -> dict[str, AluSemantics]:
    """The instructions that come in 32 and in 64 bits."""
    u, i = f"u{n}", f"i{n}"
    one = partial(native.convert, 1, u64 if n == 64 else u32)
    return {
        **{f"s_{name}_b{n}": _move(f"{u} {u} -> {u} nonzero", logic) for name, logic in _LOGIC.items()},
        f"s_mov_b{n}": _move(f"{u} -> {u}", lambda a: a),
        f"s_cmov_b{n}": _move(f"scc {u} old -> {u}", select),
        f"s_cselect_b{n}": _move(f"scc {u} {u} -> {u}", select),
        f"s_movrels_b{n}": Procedure(partial(_move_from_relative, n // 32), OperandUse.MOVE),
        f"s_movreld_b{n}": Procedure(partial(_move_to_relative, n // 32), OperandUse.MOVE),
        f"s_not_b{n}": Scalar(f"{u} -> {u} nonzero", operator.invert),
        f"s_lshl_b{n}": _move(f"{u} u32 -> {u} nonzero", operator.lshift),
        f"s_lshr_b{n}": _move(f"{u} u32 -> {u} nonzero", operator.rshift),
        f"s_ashr_i{n}": _move(f"{i} u32 -> {i} nonzero", operator.rshift),
        f"s_bfe_u{n}": _move(f"{u} u32 -> {u} nonzero", _extract),
        f"s_bfe_i{n}": _move(f"{i} u32 -> {i} nonzero", _extract),
        f"s_bfm_b{n}": Scalar(f"u32 u32 -> {u}", lambda width, offset: (one() << width) - 1 << offset),
        f"s_brev_b{n}": _move(f"{u} -> {u}", partial(bits.unary, "bitreverse")),
        f"s_bitset0_b{n}": _move(f"u32 old -> {u}", lambda position, old: old & ~(one() << position)),
        f"s_bitset1_b{n}": _move(f"u32 old -> {u}", lambda position, old: old | one() << position),
        f"s_bitcmp0_b{n}": Scalar(f"{u} u32 -> scc", lambda a, position: a >> position & 1 == 0),
        f"s_bitcmp1_b{n}": Scalar(f"{u} u32 -> scc", lambda a, position: a >> position & 1 == 1),
        f"s_bcnt0_i32_b{n}": Scalar(f"{u} -> u32 nonzero", lambda a: native.popcount(~a)),
        f"s_bcnt1_i32_b{n}": Scalar(f"{u} -> u32 nonzero", native.popcount),
        f"s_ff0_i32_b{n}": Scalar(f"{u} -> i32", lambda a: bits.first_set_from_bottom(~a)),
        f"s_ff1_i32_b{n}": Scalar(f"{u} -> i32", bits.first_set_from_bottom),
        f"s_flbit_i32_b{n}": Scalar(f"{u} -> i32", bits.first_set_from_top),
        f"s_wqm_b{n}": Scalar(f"{u} -> {u} nonzero", lambda a: _repeat(_quads(a), 4)),
        f"s_quadmask_b{n}": Scalar(f"{u} -> {u} nonzero", lambda a: native.pack(_quads(a))),
    }


def _compares(name: str, relation: Callable[[Any, Any], Any]) -> dict[str, AluSemantics]:
    return {
        f"s_cmp_{name}_i32": Scalar("i32 i32 -> scc", relation, OperandUse.COMPARE),
        f"s_cmp_{name}_u32": Scalar("u32 u32 -> scc", relation, OperandUse.COMPARE),
        f"s_cmpk_{name}_i32": Scalar("i32 simm -> scc", relation, OperandUse.COMPARE),
        f"s_cmpk_{name}_u32": Scalar("u32 uimm -> scc", relation, OperandUse.COMPARE),
    }


SEMANTICS: dict[str, AluSemantics] = {
    **_of_width(32),
    **_of_width(64),
    **{
        key: semantics
        for name, test in _RELATIONS.items()
        for key, semantics in _compares(name, test).items()
    },
    "s_cmp_eq_u64": Scalar("u64 u64 -> scc", operator.eq, OperandUse.COMPARE),
    "s_cmp_lg_u64": Scalar("u64 u64 -> scc", operator.ne, OperandUse.COMPARE),
    **{
        f"s_{name}_saveexec_b64": _move("u64 exec -> exec u64 nonzero", partial(_save_exec, logic))
        for name, logic in _EXEC_LOGIC.items()
    },
    **{
        f"s_{name}_wrexec_b64": _move("u64 exec -> exec u64 nonzero", partial(_write_exec, _EXEC_LOGIC[name]))
        for name in ("andn1", "andn2")
    },
    "s_add_u32": Scalar("u32 u32 -> u32 scc", lambda a, b: _with_carry(u64(a) + b)),
    "s_sub_u32": Scalar("u32 u32 -> u32 scc", lambda a, b: _with_carry(u64(a) - b)),
    "s_addc_u32": Scalar("u32 u32 scc -> u32 scc", lambda a, b, carry: _with_carry(u64(a) + b + carry)),
    "s_subb_u32": Scalar("u32 u32 scc -> u32 scc", lambda a, b, borrow: _with_carry(u64(a) - b - borrow)),
    "s_add_i32": Scalar("i32 i32 -> i32 scc", _add_signed),
    "s_sub_i32": Scalar("i32 i32 -> i32 scc", _subtract_signed),
    **{f"s_lshl{n}_add_u32": Scalar("u32 u32 -> u32 scc", partial(_shift_add, n)) for n in (1, 2, 3, 4)},
    "s_mul_i32": Scalar("i32 i32 -> i32", operator.mul),
    "s_mul_hi_u32": Scalar("u32 u32 -> u32", bits.multiply_high),
    "s_mul_hi_i32": Scalar("i32 i32 -> i32", bits.multiply_high),
    "s_min_i32": Scalar("i32 i32 -> i32 scc", partial(_choose, operator.lt)),
    "s_min_u32": Scalar("u32 u32 -> u32 scc", partial(_choose, operator.lt)),
    "s_max_i32": Scalar("i32 i32 -> i32 scc", partial(_choose, operator.ge)),
    "s_max_u32": Scalar("u32 u32 -> u32 scc", partial(_choose, operator.ge)),
    "s_abs_i32": Scalar("i32 -> i32 nonzero", abs),
    "s_absdiff_i32": Scalar("i32 i32 -> i32 nonzero", lambda a, b: abs(a - b)),
    "s_flbit_i32": Scalar("i32 -> i32", bits.first_unlike_sign),
    "s_flbit_i32_i64": Scalar("i64 -> i32", bits.first_unlike_sign),
    "s_sext_i32_i8": _move("i32 -> i32", lambda a: a << 24 >> 24),
    "s_sext_i32_i16": _move("i32 -> i32", lambda a: a << 16 >> 16),
    "s_bitreplicate_b64_b32": _move("u32 -> u64", lambda a: _repeat(native.unpack(a, 32), 2)),
    "s_pack_ll_b32_b16": _move("u32 u32 -> u32", lambda a, b: a & 0xFFFF | b << 16),
    "s_pack_lh_b32_b16": _move("u32 u32 -> u32", lambda a, b: a & 0xFFFF | b & 0xFFFF0000),
    "s_pack_hh_b32_b16": _move("u32 u32 -> u32", lambda a, b: a >> 16 | b & 0xFFFF0000),
    "s_movk_i32": _move("simm -> i32", lambda k: k),
    "s_cmovk_i32": _move("scc simm old -> i32", select),
    "s_addk_i32": Scalar("old simm -> i32 scc", lambda old, k: _add_signed(i32(old), k)),
    "s_mulk_i32": Scalar("old simm -> i32", operator.mul),
}

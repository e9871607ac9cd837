"""Follows constants as far as a compiler uses them to address its stack.

Unoptimized code makes a FLAT pointer for each variable, and keeps those in the lanes of a spill register
and in other variables. So a place is a register or a dword of the stack.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import NamedTuple

from cdna.isa import File, Instruction, Operand, Special, access_of, registers
from cdna.isa.arithmetic import ARITHMETIC, COPIES, SCALAR_SELECTS, constant_of, sources_of
from cdna.isa.memory import AddressMode, MemoryOperation


class Spilled(NamedTuple):
    """One lane of a register that holds scalar registers."""

    constant: int | None
    writers: frozenset[int]  # the addresses of the v_writelane that may have put it there


Lanes = Mapping[int, Spilled]
Known = dict[int, int | Lanes]  # by register, or by STACK plus the number of a dword

STACK = registers.COUNT
_PRIVATE = 0x5EC7E700  # stands for the upper half of a FLAT pointer to the stack
_DWORD = 2**32 - 1
_ALL_LANES = 2**64 - 1

# The first operand of each, from its sources.
_RESULTS: dict[str, Callable[..., int]] = {
    **{mnemonic: row.function for mnemonic, row in ARITHMETIC.items()},
    **dict.fromkeys(("v_cmp_eq_u32", "v_cmp_eq_u64"), lambda one, other: _ALL_LANES * (one == other)),
    **dict.fromkeys(("v_cmp_ne_u32", "v_cmp_ne_u64"), lambda one, other: _ALL_LANES * (one != other)),
}
_CONDITIONS = {
    **dict.fromkeys(("s_cmp_eq_u32", "s_cmp_eq_u64"), operator.eq),
    **dict.fromkeys(("s_cmp_lg_u32", "s_cmp_lg_u64"), operator.ne),
}


class Transfer(NamedTuple):
    """A load or store at a known place in the stack."""

    place: int
    data: Operand
    loads: bool
    whole: bool  # it moves whole dwords


def transfer_of(instruction: Instruction, known: Known) -> Transfer | None:
    access = access_of(instruction)
    if (
        access is None
        or access.operation not in (MemoryOperation.LOAD, MemoryOperation.STORE)
        or access.to_lds
    ):
        return None
    if access.mode not in (AddressMode.FLAT, AddressMode.SCRATCH):
        return None
    start = access.offset - (_PRIVATE << 32 if access.mode is AddressMode.FLAT else 0)
    for operand in filter(None, (access.vaddr, access.saddr)):
        if (value := _value(operand, known)) is None:
            return None
        start += value
    if not 0 <= start <= _DWORD:
        return None
    loads = access.operation is MemoryOperation.LOAD
    whole = start % 4 == 0 and access.width % 4 == 0
    return Transfer(STACK + start // 4, instruction["vdst" if loads else "vdata"], loads, whole)


def lane_of(instruction: Instruction) -> int | None:
    """The lane of a v_readlane or v_writelane, if it is a constant as in a spill."""
    if instruction.mnemonic not in ("v_readlane_b32", "v_writelane_b32") or instruction["src1"].is_register:
        return None
    return instruction["src1"].value


def spilled_in(known: Known, register: Operand) -> Lanes:
    lanes = known.get(register.number, 0)
    return {} if isinstance(lanes, int) else lanes


def step(known: Known, address: int, instruction: Instruction) -> None:
    """A store to an unknown place is taken to leave the known ones alone, as one into an array does."""
    results = _results(known, address, instruction)
    for number in registers.numbers(instruction.writes):
        known.pop(number, None)
    for place, value in results.items():
        if value is None:
            known.pop(place, None)
        else:
            known[place] = value


def join(first: Known, second: Known) -> Known:
    """Lanes are written before they are read, so a path on which they mean nothing does not count."""
    joined: Known = {}
    for place in first.keys() | second.keys():
        one, other = first.get(place), second.get(place)
        if one is not None and one == other:
            joined[place] = one
        elif lanes := [each for each in (one, other) if isinstance(each, dict)]:
            joined[place] = _join_lanes(lanes[0], lanes[-1])
    return joined


def _join_lanes(first: Lanes, second: Lanes) -> Lanes:
    joined = {**first, **second}
    for lane in first.keys() & second.keys():
        one, other = first[lane], second[lane]
        if one != other:
            constant = one.constant if one.constant == other.constant else None
            joined[lane] = Spilled(constant, one.writers | other.writers)
    return joined


def _results(known: Known, address: int, instruction: Instruction) -> Mapping[int, int | Lanes | None]:
    if transfer := transfer_of(instruction, known):
        source, target = transfer.data.number, transfer.place
        if transfer.loads:
            source, target = target, source
        dwords = range(transfer.data.dwords)
        return {target + each: known.get(source + each) if transfer.whole else None for each in dwords}
    if instruction.extension or instruction.modifier("clamp") or not instruction.operands:
        return {}
    mnemonic, result, sources = instruction.mnemonic, instruction.operands[0], sources_of(instruction)
    if (lane := lane_of(instruction)) is not None:
        if mnemonic == "v_writelane_b32":
            written = Spilled(_value(sources[0], known), frozenset({address}))
            return {result.number: {**spilled_in(known, result), lane: written}}
        spilled = spilled_in(known, sources[0]).get(lane)
        return {result.number: spilled.constant if spilled else None}
    if chosen := _chosen(instruction, sources, known):
        if chosen.is_register:
            return {result.number + each: known.get(chosen.number + each) for each in range(result.dwords)}
        return _spread(result, _value(chosen, known))
    if mnemonic not in _RESULTS and mnemonic not in _CONDITIONS:
        return {}
    values = [value for operand in sources if (value := _value(operand, known)) is not None]
    if len(values) < len(sources):
        return {}
    if mnemonic in _CONDITIONS:
        return {registers.SCC: int(_CONDITIONS[mnemonic](*values))}
    return _spread(result, _RESULTS[mnemonic](*values))


def _chosen(instruction: Instruction, sources: list[Operand], known: Known) -> Operand | None:
    """The source that a copy or a select hands on."""
    if instruction.mnemonic in COPIES:
        return sources[0]
    if instruction.mnemonic in SCALAR_SELECTS and registers.SCC in known:
        return sources[0 if known[registers.SCC] else 1]
    if instruction.mnemonic == "v_cndmask_b32" and (mask := _value(sources[2], known)) in (0, _ALL_LANES):
        return sources[1 if mask else 0]
    return None


def _spread(result: Operand, value: int | None) -> dict[int, int]:
    if value is None:
        return {}
    return {result.number + each: value >> 32 * each & _DWORD for each in range(result.dwords)}


def _value(operand: Operand, known: Known) -> int | None:
    if operand.file is File.SPECIAL:
        return _PRIVATE << 32 if operand.index == Special.PRIVATE_BASE.value else None
    if not operand.is_register:
        return constant_of(operand)
    value = 0
    for each in range(operand.dwords):
        dword = known.get(operand.number + each)
        if not isinstance(dword, int):
            return None
        value |= dword << 32 * each
    return value

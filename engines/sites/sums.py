"""Tells whether two accesses have one address, however a compiler has spread its constants."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping

from cdna.flow import Graph
from cdna.isa import Instruction, Operand, access_of, registers
from engines.sites.constants import COPIES
from engines.sites.origins import AT_ENTRY, address_operands, copied_from, inputs, instruction_at, writers

# Terms with their factors, in 32 bits. The constant is the factor of None.
_Sum = Mapping[Hashable, int]

_DEPTH = 12  # how many operations of an address are compared
# Compilers write an addition as an `or` where they know that no bit carries.
_SIGNS = {
    **dict.fromkeys(("s_add_i32", "s_add_u32", "s_or_b32", "v_add_u32", "v_or_b32"), (1, 1)),
    **dict.fromkeys(("v_add3_u32", "v_or3_b32"), (1, 1, 1)),
    **dict.fromkeys(("s_sub_i32", "s_sub_u32", "v_sub_u32"), (1, -1)),
    "v_subrev_u32": (-1, 1),
}
# The position of the count among the sources. A third source is added.
_SHIFTS = {"s_lshl_b32": 1, "v_lshlrev_b32": 0, "v_lshl_add_u32": 1, "v_lshl_or_b32": 1}
_PRODUCTS = frozenset({"s_mul_i32", "v_mul_lo_u32", "v_mul_u32_u24", "v_mad_u32_u24"})
_SELECTS = ("v_cndmask_b32", "s_cselect_b32")
_NULL = 2**32 - 1  # in LDS
_SCALED_ADDITIONS = {f"s_lshl{shift}_add_u32": (1 << shift, 1) for shift in range(1, 5)}


def same_address(graph: Graph, first: int, second: int) -> bool:
    """Whether two accesses compute the same address from the same values."""
    expansion = _Expansion(graph)
    return expansion.of_access(first) == expansion.of_access(second)


def constant_part(graph: Graph, address: int) -> int | None:
    """That of an address in LDS, which tells the variable. None if the address is computed and has none."""
    access = access_of(instruction_at(graph, address))
    assert access is not None
    base = _Expansion(graph).of_operand(address, access.vaddr, _DEPTH)[0] if access.vaddr else {}
    whole = _added((1, base), (access.offset + access.pieces[0].offset, {None: 1}))
    return whole.get(None) if whole else 0


class _Expansion:
    """Remembers each result, so that a value which two addresses share is cut off alike in both."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._known: dict[tuple[int, int], _Sum] = {}

    def of_access(self, address: int) -> Hashable:
        access = access_of(instruction_at(self._graph, address))
        assert access is not None
        sums = [
            each for operand in address_operands(access) for each in self.of_operand(address, operand, _DEPTH)
        ]
        lowest, *rest = sums or [{}]
        starts = [_added((1, lowest), (access.offset + piece.offset, {None: 1})) for piece in access.pieces]
        return access.mode, _frozen(starts), _frozen(rest)

    def of_operand(self, address: int, operand: Operand, depth: int) -> list[_Sum]:
        if not operand.is_register:
            return [_added((operand.value, {None: 1}))]
        return [self._of_register(address, number, depth) for number in registers.numbers(operand.mask)]

    def _of_register(self, address: int, register: int, depth: int) -> _Sum:
        while True:
            found = writers(self._graph, address, register)
            if len(found) != 1 or AT_ENTRY in found:
                return {(register, frozenset(found)): 1}
            (address,) = found
            instruction = instruction_at(self._graph, address)
            copied = copied_from(instruction, register)
            if copied is None:
                if (address, register) not in self._known:
                    self._known[address, register] = self._of_result(address, instruction, register, depth)
                return self._known[address, register]
            register = copied

    def _of_result(self, address: int, instruction: Instruction, register: int, depth: int) -> _Sum:
        opaque: _Sum = {(register, address): 1}
        if not instruction.operands or not instruction.operands[0].mask >> register & 1:
            return opaque
        mnemonic, dword = instruction.mnemonic, register - instruction.operands[0].number
        if mnemonic in COPIES and not instruction["src0"].is_register:
            return _added((instruction["src0"].value >> 32 * dword, {None: 1}))
        if mnemonic == "s_movk_i32":
            return _added((instruction["simm16"].signed, {None: 1}))
        if depth == 0 or instruction.extension:
            return opaque
        if stepped := _in_place(instruction):
            factor, constant = stepped
            return _added((factor, self._of_register(address, register, depth - 1)), (constant, {None: 1}))
        sources = [operand for operand in instruction.operands if operand.role.startswith("src")]
        implicit = inputs(instruction)
        for operand in sources:
            implicit &= ~operand.mask
        if (implicit and mnemonic not in _SELECTS) or not sources:
            return opaque
        values = [self.of_operand(address, operand, depth - 1) for operand in sources]
        if factors := _factors(mnemonic, [value[0] for value in values]):
            return _added(*((factor, value[0]) for factor, value in zip(factors, values, strict=False)))
        return opaque if implicit else {(mnemonic, dword, tuple(map(_frozen, values))): 1}


def _frozen(sums: list[_Sum]) -> Hashable:
    return tuple(frozenset(each.items()) for each in sums)


def _added(*parts: tuple[int, _Sum]) -> _Sum:
    total: Counter[Hashable] = Counter()
    for factor, part in parts:
        total.update({term: factor * each for term, each in part.items()})
    return {term: factor % 2**32 for term, factor in total.items() if factor % 2**32}


def _in_place(instruction: Instruction) -> tuple[int, int] | None:
    """What an instruction multiplies its own destination by, and what it adds."""
    match instruction.mnemonic:
        case "s_addk_i32":
            return 1, instruction["simm16"].signed
        case "s_mulk_i32":
            return instruction["simm16"].signed, 0
        case "s_bitset1_b32" if not instruction["src0"].is_register:
            return 1, 1 << (instruction["src0"].value & 31)
    return None


def _factors(mnemonic: str, values: list[_Sum]) -> tuple[int, ...] | None:
    """The factor of each source, if the result is linear in them."""
    fixed = [value.get(None, 0) if value.keys() <= {None} else None for value in values]
    if mnemonic in _SHIFTS and (count := fixed[_SHIFTS[mnemonic]]) is not None:
        return (1 << (count & 31), 0, 1) if _SHIFTS[mnemonic] else (0, 1 << (count & 31))
    if mnemonic in _SELECTS and _NULL in fixed[:2]:  # a FLAT pointer is made an LDS one
        return (0, 1) if fixed[0] == _NULL else (1, 0)
    if mnemonic == "v_add_lshl_u32" and fixed[2] is not None:
        return 1 << (fixed[2] & 31), 1 << (fixed[2] & 31)
    if mnemonic in _PRODUCTS and fixed[0] is not None:
        return 0, fixed[0], 1
    if mnemonic in _PRODUCTS and fixed[1] is not None:
        return fixed[1], 0, 1
    return _SIGNS.get(mnemonic) or _SCALED_ADDITIONS.get(mnemonic)

"""Tells whether two accesses have one address, however a compiler has spread its constants."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from cdna.flow import Graph
from cdna.isa import Instruction, Operand, access_of, registers
from cdna.isa.arithmetic import ARITHMETIC, COPIES, constant_of, sources_of
from engines.sites.origins import AT_ENTRY, address_operands, copied_from, inputs, instruction_at, writers

# Terms with their factors, in 32 bits. The constant is the factor of None.
_Sum = Mapping[Hashable, int]

_DEPTH = 12  # how many operations of an address are compared
_SELECTS = ("v_cndmask_b32", "s_cselect_b32")
_NULL = 2**32 - 1  # in LDS


def same_address(graph: Graph, first: int, second: int) -> bool:
    """Whether two accesses compute the same address from the same values."""
    expansion = _Expansion(graph)
    return expansion.of_access(first) == expansion.of_access(second)


def overlap(graph: Graph, first: int, second: int) -> bool:
    """Whether one lane's bytes in two accesses overlap, even if one is scalar or wider than the other.

    It goes by the low 32 bits of the addresses.
    """
    expansion = _Expansion(graph)
    (one, width), (other, other_width) = expansion.starts(first), expansion.starts(second)
    gaps = (_added((1, start), (-1, end)) for start in other for end in one)
    return any(
        gap.keys() <= {None} and (gap.get(None, 0) + other_width - 1) % 2**32 < width + other_width - 1
        for gap in gaps
    )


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

    def starts(self, address: int) -> tuple[list[_Sum], int]:
        """The low dword of the address of each piece of an access, and the width of a piece."""
        access = access_of(instruction_at(self._graph, address))
        assert access is not None
        lows = [(1, self.of_operand(address, each, _DEPTH)[0]) for each in address_operands(access)]
        return [_added(*lows, (access.offset + it.offset, {None: 1})) for it in access.pieces], access.width

    def of_operand(self, address: int, operand: Operand, depth: int) -> list[_Sum]:
        if not operand.is_register:
            return [_added((constant_of(operand), {None: 1}))]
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
        sources = sources_of(instruction)
        if mnemonic in COPIES and not sources[0].is_register:
            return _added((constant_of(sources[0]) >> 32 * dword, {None: 1}))
        if depth == 0 or instruction.extension:
            return opaque
        implicit = inputs(instruction)
        for operand in sources:
            implicit &= ~operand.mask
        if (implicit and mnemonic not in _SELECTS) or not sources:
            return opaque
        values = [self.of_operand(address, operand, depth - 1) for operand in sources]
        if instruction.operands[0].dwords == 1:
            linear = _linear_result(mnemonic, [value[0] for value in values])
            if linear is not None:
                return linear
        return opaque if implicit else {(mnemonic, dword, tuple(map(_frozen, values))): 1}


def _frozen(sums: list[_Sum]) -> Hashable:
    return tuple(frozenset(each.items()) for each in sums)


def _added(*parts: tuple[int, _Sum]) -> _Sum:
    total: Counter[Hashable] = Counter()
    for factor, part in parts:
        total.update({term: factor * each for term, each in part.items()})
    return {term: factor % 2**32 for term, factor in total.items() if factor % 2**32}


@dataclass
class _Linear:
    """A sum that is no constant, with the operators that keep it linear. Any other raises TypeError."""

    terms: _Sum

    def __add__(self, other: _Linear | int) -> _Linear:
        return _Linear(_added((1, self.terms), (1, _terms(other))))

    def __mul__(self, factor: _Linear | int) -> _Linear:
        return _Linear(_added((factor, self.terms))) if isinstance(factor, int) else NotImplemented

    def __sub__(self, other: _Linear | int) -> _Linear:
        return self + other * -1

    def __rsub__(self, other: int) -> _Linear:
        return self * -1 + other

    def __lshift__(self, count: int) -> _Linear:
        return self * (1 << count)

    def __mod__(self, modulus: int) -> _Linear:
        return self  # compilers narrow only what they know to fit

    __radd__ = __or__ = __ror__ = __add__  # they write an addition as an `or` where no bit carries
    __rmul__ = __mul__


def _terms(value: _Linear | int) -> _Sum:
    return _added((value, {None: 1})) if isinstance(value, int) else value.terms


def _linear_result(mnemonic: str, sums: list[_Sum]) -> _Sum | None:
    values = [each.get(None, 0) if each.keys() <= {None} else _Linear(each) for each in sums]
    if mnemonic in _SELECTS and _NULL in values[:2]:  # a FLAT pointer is made an LDS one
        return sums[values[0] == _NULL]
    if mnemonic in ARITHMETIC:
        with suppress(TypeError):
            return _terms(ARITHMETIC[mnemonic].function(*values))
    return None

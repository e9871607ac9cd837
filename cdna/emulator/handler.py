"""How a family of instructions gives the emulator the meaning of one of them.

A family is a function `bind(instruction) -> Binding | None`, with None for what it lacks. It is called once
for each distinct instruction of the reachable code, also on a warm start, so it must not trace anything.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import Any


class OperandUse(IntEnum):
    """What an instruction does with its operands, for observers that follow values.

    An observer may run a handler again on a copy of the wave. So a handler must be a function of the
    registers in `Instruction.reads`, and change only those in `Instruction.writes`.
    """

    COMPUTE = 0  # arithmetic
    MOVE = 1  # moves, selects, lane permutes, and/or, shifts, bit fields and packing
    COMPARE = 2  # v_cmp* and s_cmp*


class OperationFamily(IntEnum):
    OTHER = 0
    EQUALITY = 1  # a comparison for equal or unequal
    EXTREME = 2  # minimum, maximum and median
    SUM = 3  # an operand, or a factor of one, that is 0 leaves the others as they are
    PRODUCT = 4  # an operand that is 0 gives 0, as in a conversion too


_FAMILIES = {
    OperationFamily.EQUALITY: r"_cmp[xk]?_(eq|ne|neq|lg|nlg)_",
    OperationFamily.EXTREME: r"^(v|s|v_pk)_(min|max|med)",
    OperationFamily.SUM: r"_(add|sub|x?or3?(_|$)|xad|fma|ma[cd]|dot|mfma|smfmac)",
    OperationFamily.PRODUCT: r"_(mul|cvt|div_fixup|ldexp)",
}


@cache
def family_of(mnemonic: str) -> OperationFamily:
    found = (family for family, pattern in _FAMILIES.items() if re.search(pattern, mnemonic))
    return next(found, OperationFamily.OTHER)


@dataclass(frozen=True, slots=True)
class HandlerVariant:
    """One native handler, `@function def handler(wave: Wave, op: Op) -> None`, made by `make(*arguments)`.

    `make` is a module-level function under cdna.emulator, and runs only when the cache lacks the handler.
    `arguments` must be hashable, with a `repr` that is the same in every process and says all that the
    code depends on: the operation and the shape of its operands, never a register's number.
    """

    make: Callable[..., Any]
    arguments: tuple[Any, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.make.__module__}.{self.make.__name__}{self.arguments!r}"


@dataclass(frozen=True, slots=True)
class Binding:
    variant: HandlerVariant
    fields: tuple[int, ...] = ()  # for `Op.fields`: modifiers that are not worth a variant
    use: OperandUse = OperandUse.COMPUTE

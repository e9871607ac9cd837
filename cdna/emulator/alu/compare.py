"""Vector compares and class tests. Each has a `v_cmpx` form that also writes EXEC."""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from cdna.emulator.alu import formats
from cdna.emulator.alu.formats import FloatFormat, is_nan
from cdna.emulator.alu.lanewise import Lanewise
from cdna.emulator.handler import OperandUse
from cdna.native import Vector, boolean, select, u32

_Test = Callable[[Any, Any], Any]

_ORDER: dict[str, _Test] = {
    "f": lambda a, b: boolean(False),
    "lt": operator.lt,
    "eq": operator.eq,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}
_INTEGER: dict[str, _Test] = {**_ORDER, "ne": operator.ne, "t": lambda a, b: boolean(True)}
_FLOAT: dict[str, _Test] = {
    **_ORDER,
    "lg": lambda a, b: (a < b) | (a > b),
    "o": lambda a, b: ~(is_nan(a) | is_nan(b)),
    "u": lambda a, b: is_nan(a) | is_nan(b),
    "nge": lambda a, b: ~(a >= b),
    "nlg": lambda a, b: ~((a < b) | (a > b)),
    "ngt": lambda a, b: ~(a > b),
    "nle": lambda a, b: ~(a <= b),
    "neq": operator.ne,
    "nlt": lambda a, b: ~(a < b),
    "tru": lambda a, b: boolean(True),
}


def _in_class(of: FloatFormat, code: Vector, classes: Vector) -> Vector:
    """Bit 0 of `classes` is signalling NaN, 1 quiet NaN, and 2 to 9 run from -infinity to +infinity."""
    magnitude = code & (of.sign - 1)
    size = u32(magnitude > 0) + u32(magnitude >= 1 << of.mantissa_bits) + u32(magnitude >= of.infinity)
    number = select(code >= of.sign, 5 - size, 6 + size)
    return classes >> select(magnitude > of.infinity, u32(code & of.quiet != 0), number) & 1 != 0


def _tests() -> Iterator[tuple[str, str, _Test]]:
    for width in (16, 32, 64):
        for kind, tests in ((f"u{width}", _INTEGER), (f"i{width}", _INTEGER), (f"f{width}", _FLOAT)):
            for name, test in tests.items():
                yield f"{name}_{kind}", f"{kind} {kind}", test
        yield f"class_f{width}", f"u{width} u32", partial(_in_class, formats.named(f"f{width}"))


SEMANTICS: dict[str, Lanewise] = {
    f"{prefix}_{name}": Lanewise(f"{sources} -> {result}", test, OperandUse.COMPARE)
    for name, sources, test in _tests()
    for prefix, result in (("v_cmp", "mask"), ("v_cmpx", "exec"))
}

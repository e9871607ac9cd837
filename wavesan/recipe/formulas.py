"""The arithmetic with which a recipe says how its launch follows from its sizes."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from wavesan.errors import UsageError, suggestion

Number = int | float

_HOLE = re.compile(r"\$\{([^{}]*)\}")
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "min": min,
    "max": max,
    "cdiv": lambda amount, size: -(-amount // size),
    "pow2": lambda amount: 1 << max(operator.index(amount) - 1, 0).bit_length(),
}


def evaluate(formula: str, names: Mapping[str, Number]) -> Number:
    try:
        value: Number = _value(_parse(formula), names)
    except (SyntaxError, ValueError, TypeError, ArithmeticError, RecursionError, MemoryError) as error:
        why = error.msg if isinstance(error, SyntaxError) else error
        raise UsageError(f"Cannot work out {formula!r}: {why}.") from None
    return value + 0  # a truth value becomes a number


def fill(value: Any, names: Mapping[str, Number]) -> Any:
    """A copy of part of a recipe in which each `${formula}` is its value."""
    if isinstance(value, dict):
        return {key: fill(each, names) for key, each in value.items()}
    if isinstance(value, list):
        return [fill(each, names) for each in value]
    if not isinstance(value, str):
        return value
    if whole := _HOLE.fullmatch(value):
        return evaluate(whole[1], names)
    return _HOLE.sub(lambda hole: str(evaluate(hole[1], names)), value)


@cache
def _parse(formula: str) -> ast.expr:
    return ast.parse(formula.strip(), mode="eval").body


def _value(node: ast.expr, names: Mapping[str, Number]) -> Any:
    match node:
        case ast.Constant(int() | float() as number):
            return number
        case ast.Name(name) if name in names:
            return names[name]
        case ast.Name(name):
            raise UsageError(f"There is no size named {name!r}{suggestion(name, names)}")
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_value(operand, names))
        case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_value(left, names), _value(right, names))
        case ast.IfExp(test, body, otherwise):
            return _value(body if _value(test, names) else otherwise, names)
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            return _FUNCTIONS[name](*(_value(each, names) for each in arguments))
    raise ValueError(
        f"a formula has only numbers, + - * / // %, comparisons, if, and {', '.join(_FUNCTIONS)}"
    )

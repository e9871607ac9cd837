"""Branches, and the merging of variables where paths of control meet."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from cdna.native.builder import IrBlock, current
from cdna.native.types import BOOLEAN, CompileError, Number
from cdna.native.values import Numeric, Value, assignable, common_type, convert, type_of, unify, wrap

Variables = dict[str, Any]


@dataclass(frozen=True)
class Unmergeable:
    """Stands for a variable that paths left in ways that do not merge. It is an error only if used."""

    reason: str


class Label:
    """A place that paths jump to, each bringing its variables."""

    def __init__(self) -> None:
        self._edges: list[tuple[IrBlock, Variables]] = []

    def jump(self, variables: Variables) -> None:
        if current().block is not None:
            self._edges.append((current().finish("unreachable"), dict(variables)))

    def place(self) -> Variables | None:
        """Goes on from here with the merged variables; None if nothing jumped here."""
        builder = current()
        if len(self._edges) <= 1:
            builder.block, variables = self._edges[0] if self._edges else (None, None)
            return variables
        target = builder.new_block()
        blocks = [block for block, _ in self._edges]
        for block in blocks:
            block.terminator = f"br label %{target.name}"
        merged: Variables = {}
        for name in self._edges[0][1]:
            if all(name in variables for _, variables in self._edges):
                try:
                    merged[name] = _merge(target, blocks, [variables[name] for _, variables in self._edges])
                except CompileError as error:
                    merged[name] = Unmergeable(f"{name!r} differs between branches: {error}")
        builder.block = target
        return merged


def _rebuild(like: tuple[Any, ...], items: Iterable[Any]) -> tuple[Any, ...]:
    result: tuple[Any, ...] = getattr(like, "_make", tuple)(items)  # a named tuple keeps its type
    return result


def _merge(target: IrBlock, blocks: list[IrBlock], values: Sequence[Any]) -> Any:
    first = values[0]
    if all(value is first for value in values):
        return first
    if all(isinstance(value, tuple) and len(value) == len(first) for value in values):
        return _rebuild(first, [_merge(target, blocks, column) for column in zip(*values, strict=True)])
    if all(type(value) is type(first) is int and value == first for value in values):
        return first
    of, incoming = common_type(values), []
    for block, value in zip(blocks, values, strict=True):
        current().block = block
        incoming.append(f"[{convert(value, of)._name}, %{block.name}]")
    name = current().new_name()
    target.lines.append(f"{name} = phi {of.llvm} {', '.join(incoming)}")
    return wrap(of, name)


class LoopHead:
    """The top of a run-time loop. Variables that the loop assigns get their types on the way in."""

    def __init__(self, variables: Variables, assigned: Iterable[str]) -> None:
        builder = current()
        self._block = builder.new_block()
        self._entry = builder.finish(f"br label %{self._block.name}")
        self._lines: dict[str, int] = {}
        self._carried = {name: self._enter(name, variables[name]) for name in assigned if name in variables}
        variables.update(self._carried)
        builder.block = self._block

    def _enter(self, name: str, value: Any) -> Any:
        if isinstance(value, tuple):
            return _rebuild(value, [self._enter(name, item) for item in value])
        if not isinstance(value, Value | int | float):
            return Unmergeable(f"a run-time loop changes {name!r}, which is no run-time value")
        current().block = self._entry
        (value,) = unify(value, widen=True)  # as arithmetic in the loop would
        of, result = type_of(value), current().new_name()
        self._lines[result] = len(self._block.lines)
        self._block.lines.append(f"{result} = phi {of.llvm} [{value._name}, %{self._entry.name}]")
        return wrap(of, result)

    def repeat(self, variables: Variables) -> None:
        """Jumps back to the top."""
        updates: list[tuple[str, str]] = []
        for name, carried in self._carried.items():
            self._carry(name, carried, variables.get(name), updates)
        block = current().finish(f"br label %{self._block.name}")
        for result, operand in updates:
            self._block.lines[self._lines[result]] += f", [{operand}, %{block.name}]"

    def _carry(self, name: str, carried: Any, value: Any, updates: list[tuple[str, str]]) -> None:
        if isinstance(carried, tuple):
            for old, new in zip(carried, value, strict=True):
                self._carry(name, old, new, updates)
        elif isinstance(carried, Value):
            of = type_of(carried)
            try:
                if isinstance(value, Numeric) and isinstance(of, Number) and type_of(value).bits > of.bits:
                    raise CompileError(f"{type_of(value)} would lose bits")
                updates.append((carried._name, assignable(value, of)._name))
            except CompileError as error:
                raise CompileError(f"{name!r} entered the loop as {of}: {error}") from None


def fork(condition: Value) -> tuple[IrBlock, IrBlock]:
    """Ends the block with a branch; gives the blocks for true and for false."""
    if getattr(type_of(condition), "lanes", 0):
        raise CompileError("cannot branch on a vector: use select, any_of or all_of")
    builder, test = current(), convert(condition, BOOLEAN)
    taken, other = builder.new_block(), builder.new_block()
    builder.finish(f"br {test}, label %{taken.name}, label %{other.name}")
    return taken, other


def choose(condition: Any, chosen: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """`chosen() if condition else otherwise()`, at run time if need be."""
    if not isinstance(condition, Value):
        return chosen() if condition else otherwise()
    end = Label()
    for block, arm in zip(fork(condition), (chosen, otherwise), strict=True):
        current().block = block
        end.jump({"the result": arm()})
    return usable((end.place() or {}).get("the result"))


def usable(value: Any) -> Any:
    if isinstance(value, Unmergeable):
        raise CompileError(value.reason)
    return value


def truth(value: Any) -> Any:
    return convert(value, BOOLEAN) if isinstance(value, Value) else bool(value)


def both(left: Any, right: Callable[[], Any]) -> Any:
    if isinstance(left, Value):
        return choose(left, lambda: truth(right()), lambda: False)
    return left and right()


def either(left: Any, right: Callable[[], Any]) -> Any:
    if isinstance(left, Value):
        return choose(left, lambda: True, lambda: truth(right()))
    return left or right()


def negation(value: Any) -> Any:
    return ~truth(value) if isinstance(value, Value) else not value

"""A recipe's `[fuzz]` table: the ranges of its sizes, and the one case of them that a plain check runs."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Annotated, Any

from msgspec import Meta

from engines.findings import FindingKind
from wavesan.errors import UsageError, suggestion
from wavesan.recipe.formulas import Number, evaluate, fill
from wavesan.recipe.model import Tolerance, TomlTable
from wavesan.recipe.tomlfile import convert

_Bound = Annotated[int, Meta(ge=-(2**62), le=2**62)]
# Least and greatest, and perhaps a step.
Range = Annotated[tuple[_Bound, ...], Meta(min_length=2, max_length=3)]
_Alignments = Annotated[tuple[Annotated[int, Meta(ge=1, le=4096)], ...], Meta(min_length=1)]

_VARYING = ("buffers", "launch", "expect")
_LAST_AXIS = re.compile(r"(?<=[\[,])\s*[0-9]{1,19}\s*(?=\]\s*(=|$))")


class FuzzSpace(TomlTable, frozen=True, kw_only=True):
    """docs/guides/input-fuzzing.md explains each key."""

    sizes: dict[str, Range] = {}  # noqa: RUF012 (msgspec copies it)
    example: dict[str, _Bound] = {}  # noqa: RUF012
    derived: dict[str, str] = {}  # noqa: RUF012
    require: tuple[str, ...] = ()
    strides: dict[str, str] = {}  # noqa: RUF012
    alignments: dict[str, _Alignments] = {}  # noqa: RUF012
    outputs: tuple[str, ...] = ()
    updated: tuple[str, ...] = ()
    reference: str | None = None
    rtol: Tolerance = 1e-5
    atol: Tolerance = 1e-6
    forbid: tuple[FindingKind, ...] = ()
    many_tiles: dict[str, Range] = {}  # noqa: RUF012
    negative: tuple[str, ...] = ()
    masked: tuple[str, ...] = ()

    @property
    def buffers(self) -> set[str]:
        return {*self.strides, *self.alignments, *self.outputs, *self.updated, *self.negative, *self.masked}

    def names(self, sizes: Mapping[str, int]) -> dict[str, Number]:
        names: dict[str, Number] = dict(sizes)
        for name, formula in self.derived.items():
            names[name] = evaluate(formula, names)
        return names

    def allows(self, sizes: Mapping[str, int]) -> bool:
        names = self.names(sizes)
        return all(evaluate(formula, names) for formula in self.require)


class _File(TomlTable, frozen=True, kw_only=True):
    fuzz: FuzzSpace = FuzzSpace()


def values_of(bounds: tuple[int, ...]) -> range:
    low, high, step = (*bounds, 1)[:3]
    return range(low, high + 1, step)


def split(table: Mapping[str, Any]) -> tuple[dict[str, Any], FuzzSpace]:
    """A recipe without its `[fuzz]` table, and that table."""
    rest = dict(table)
    space = convert({"fuzz": rest.pop("fuzz", {})}, _File).fuzz
    for name, bounds in (*space.sizes.items(), *space.many_tiles.items()):
        if not name.isidentifier() or (*bounds, 1)[2] < 1 or bounds[0] > bounds[1]:
            raise UsageError(
                f"Write a size as name = [least, greatest] or [least, greatest, step], unlike {name}."
            )
    for key, names in (("many_tiles", space.many_tiles), ("example", space.example)):
        for name in sorted(names.keys() - space.sizes.keys()):
            raise UsageError(f"{key} names {name!r}, which is no size{suggestion(name, space.sizes)}")
    for name, choices in space.alignments.items():
        if any(each & each - 1 for each in choices):
            raise UsageError(f"The alignments of {name} must be powers of two.")
    if space.reference and not space.outputs + space.updated:
        raise UsageError("A reference needs `outputs` or `updated`, to say which buffers it gives.")
    return rest, space


def filled(table: Mapping[str, Any], names: Mapping[str, Number]) -> dict[str, Any]:
    return {key: fill(value, names) if key in _VARYING else value for key, value in table.items()}


def one_case(table: Mapping[str, Any], command: str) -> dict[str, Any]:
    """An ordinary recipe, with each size as `example` has it or else at its greatest.

    `command` is the one that fuzzes the recipe.
    """
    rest, space = split(table)
    sizes = {name: values_of(bounds)[-1] for name, bounds in space.sizes.items()} | space.example
    case = ",".join(f"{name}={size}" for name, size in sizes.items())
    if not space.allows(sizes):
        raise UsageError(
            f"The sizes {case} do not meet `require`; give others in `example` of [fuzz], or run `{command}`."
        )
    names = space.names(sizes)
    recipe = filled(rest, names)
    for name, formula in space.strides.items():
        if not _widen(recipe, name, evaluate(formula, names)):
            raise UsageError(f"A plain check cannot widen the rows of {name} to its stride; run `{command}`.")
    which = f"only the case {case}" if case else "one case"
    note = f"This ran {which}, with no canaries and no reference; `{command}` runs many."
    return recipe | {"note": f"{recipe.get('note', '')} {note}".strip()}


def _widen(recipe: dict[str, Any], name: str, stride: Number) -> bool:
    """Only the fuzzer can leave gaps between rows. Generated rows may be wider, if nothing is expected."""
    match recipe:
        case {"expect": {"outputs": [*outputs]}} if any(
            isinstance(each, dict) and each.get("buffer") == name for each in outputs
        ):
            return False
        case {"buffers": {**buffers}} if isinstance(spec := buffers.get(name), str):
            width = _LAST_AXIS.search(spec)
            recipe["buffers"][name] = _LAST_AXIS.sub(str(stride), spec)
            return width is not None and int(width[0]) <= stride
    return False

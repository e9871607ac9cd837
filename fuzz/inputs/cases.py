"""Draws cases from a plan, spells each as one line, and offers smaller ones."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from random import Random

from fuzz.inputs.plan import Plan
from wavesan.errors import UsageError
from wavesan.recipe.space import values_of

_DRAWS = 10_000
_WIDE = 1024  # values in a range
_VALUE_EXTRA_SHARE = 0.15
# A grid of so many tiles takes seconds, so it comes once early on and seldom after that.
_MANY_TILES_EVERY, _MANY_TILES_AT = 1000, 40


class Extra(StrEnum):
    MANY_TILES = "many-tiles"
    NEGATIVE = "negative"
    MASKED = "masked"


@dataclass(frozen=True)
class InputCase:
    sizes: Mapping[str, int]
    alignments: Mapping[str, int]
    seed: int  # of the data and of the schedule
    hostile: bool = False
    extra: Extra | None = None

    def __str__(self) -> str:
        words = [f"{name}={value}" for name, value in self.sizes.items()]
        words += [f"{name}@{value}" for name, value in self.alignments.items()]
        return ",".join(
            [*words, f"seed:{self.seed}", *["hostile"] * self.hostile, *filter(None, [self.extra])]
        )


def parse_case(text: str, plan: Plan) -> InputCase:
    sizes, alignments, case = {}, {}, InputCase({}, {}, 0)
    try:
        for word in filter(None, text.replace(" ", "").split(",")):
            if "=" in word:
                sizes[word.partition("=")[0]] = int(word.partition("=")[2])
            elif "@" in word:
                alignments[word.partition("@")[0]] = int(word.partition("@")[2])
            elif word.startswith("seed:"):
                case = replace(case, seed=int(word.removeprefix("seed:")))
            else:
                case = replace(case, hostile=True) if word == "hostile" else replace(case, extra=Extra(word))
    except ValueError:
        raise UsageError(
            f"Cannot read {word!r} in the case; give it as `fuzz run kernel` printed it."
        ) from None
    if sizes.keys() != plan.space.sizes.keys():
        raise UsageError(f"The case must give exactly these sizes: {', '.join(plan.space.sizes) or 'none'}.")
    if any(value not in plan.space.alignments.get(name, ()) for name, value in alignments.items()):
        raise UsageError("The case has an alignment that the recipe does not offer.")
    return replace(case, sizes=sizes, alignments=alignments)


def cases(plan: Plan, seed: int, *, extras: bool = True) -> Iterator[InputCase]:
    """Without end. Extras have a stream of their own, so the other cases are the same without them."""
    space = plan.space
    ordinary, second = Random(f"{seed} ordinary"), Random(f"{seed} extras")
    offered = [
        extra for extra, names in ((Extra.NEGATIVE, space.negative), (Extra.MASKED, space.masked)) if names
    ]
    for index in itertools.count():
        yield _draw(plan, ordinary, None)
        for extra in offered if extras else ():
            if second.random() < _VALUE_EXTRA_SHARE:
                yield _draw(plan, second, extra)
        if extras and space.many_tiles and index % _MANY_TILES_EVERY == _MANY_TILES_AT:
            yield _draw(plan, second, Extra.MANY_TILES)


def _ranges(plan: Plan, extra: Extra | None) -> dict[str, range]:
    bounds = plan.space.sizes | (plan.space.many_tiles if extra is Extra.MANY_TILES else {})
    return {name: values_of(each) for name, each in bounds.items()}


def _draw(plan: Plan, chance: Random, extra: Extra | None) -> InputCase:
    for _ in range(_DRAWS):
        sizes = {name: _size(values, chance) for name, values in _ranges(plan, extra).items()}
        if plan.space.allows(sizes):
            alignments = {name: chance.choice(choices) for name, choices in plan.space.alignments.items()}
            return InputCase(sizes, alignments, chance.randrange(1_000_000), chance.random() < 0.5, extra)
    raise UsageError(f"None of {_DRAWS:,} draws of the sizes met `require`; use a step or `derived` instead.")


def _size(values: range, chance: Random) -> int:
    """Tails and tile edges hide the most, so half of all sizes lie beside a multiple of 32 or 64."""
    if len(values) > _WIDE:
        # Each order of magnitude gets its share, or nearly every case would be a large one.
        values = values[: 1 << chance.randint(3, (len(values) - 1).bit_length())]
    kind = chance.random()
    if kind < 0.5:
        tile = chance.choice((32, 64))
        near = round(chance.choice(values) / tile) * tile + chance.choice((-1, 0, 1, -1, 0, 1, -2, 2))
        if values[0] <= near <= values[-1]:
            return values[(near - values.start) // values.step]
    elif kind < 0.65:
        return chance.choice((*values[:3], values[-1]))
    return chance.choice(values)


def smaller(plan: Plan, case: InputCase) -> Iterator[InputCase]:
    """Cases that differ in one thing, the boldest first."""
    if case.extra in (Extra.NEGATIVE, Extra.MASKED):
        yield replace(case, extra=None)
    ranges = _ranges(plan, case.extra)
    for name, size in case.sizes.items():
        values = range(ranges[name].start, size, ranges[name].step)
        count = len(values)
        steps = {0, 1, 2, count // 2, count * 3 // 4, count - 64, count - 32, count - 8, count - 1}
        # The same place in a tile, with fewer tiles before it.
        steps |= {count % 32, count % 64, count % 64 + 64}
        # Each attempt at a huge grid is slow, and its least size is the one that matters.
        for index in [0] if case.extra is Extra.MANY_TILES else sorted(steps):
            if 0 <= index < count and plan.space.allows(sizes := {**case.sizes, name: values[index]}):
                yield replace(case, sizes=sizes)
    for name, alignment in case.alignments.items():
        if alignment < (largest := max(plan.space.alignments[name])):
            yield replace(case, alignments={**case.alignments, name: largest})
    if case.hostile:
        yield replace(case, hostile=False)

"""Makes mutants of a HIP source: each changes one token, term or statement of a function's body."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

# From the lines of a source and the index of one, each text that may take that line's place.
Operator = Callable[[Sequence[str], int], Iterator[str]]

_SIZES = "rows|cols|stride|ldx|ldy|lda|m|n|k|width|height|across|down|quads|count|end|length"
_SIZE = rf"(?<!int )\b({_SIZES})\b(?! =)"
_NUMBER = r"(?<![\w.-])(\d+)(?![\w.])"


def _rule(pattern: str, *replacements: str) -> Operator:
    def apply(lines: Sequence[str], index: int) -> Iterator[str]:
        line = lines[index]
        for match, replacement in itertools.product(re.finditer(pattern, line), replacements):
            yield line[: match.start()] + match.expand(replacement) + line[match.end() :]

    return apply


def _confusing(*names: str) -> Operator:
    """Puts one of the names in place of another, where the source has both."""

    def apply(lines: Sequence[str], index: int) -> Iterator[str]:
        present = [name for name in names if any(re.search(rf"\b{name}\b", line) for line in lines)]
        for old, new in itertools.permutations(present, 2):
            yield from _rule(rf"(?<!int )(?<!float )\b{old}\b(?! =|\[\d+\][,;\[])", new)(lines, index)

    return apply


FAULTS: tuple[Operator, ...] = (
    *(_rule(" < ", " <= "), _rule(" >= ", " > "), _rule(" > ", " >= "), _rule(" == ", " != ", " >= ")),
    *(_rule(" && ", " || "), _rule(r" \|\| ", " && "), _rule(r"(?<=\]) \+= |(?<=\w\w) \+= (?=\D)", " = ")),
    *(
        _rule(r" \+ ", " - "),
        _rule(" - ", " + "),
        _rule(r" \* ", " + "),
        _rule(" / ", " % "),
        _rule(" % ", " / "),
    ),
    *(_rule("fmaxf", "fminf"), _rule(r"\bmin\(", "max("), _rule("-INFINITY", "0", "-1e4f")),
    *(_rule(r"\.x\b", ".y"), _rule(r"\.y\b", ".x"), _rule(r"gridDim\.x", "blockDim.x")),
    *(_rule(_SIZE, r"(\1 - 1)"), _rule(_SIZE, r"(\1 + 1)"), _rule(_SIZE, r"(\1 & ~31)")),
    *(_rule(_SIZE, r"((\1 + 3) & ~3)"), _rule(_SIZE, r"(\1 & 255)", r"min(\1, 64)")),
    *(_rule(_NUMBER, r"(\1 / 2)"), _rule(_NUMBER, r"(\1 * 2)"), _rule(_NUMBER, r"(\1 + 1)")),
    _rule(_NUMBER, r"(\1 - 1)"),
    # A term, a condition, a guard or a whole statement is forgotten.
    *(_rule(r" [-+] \w+(?=[\]),;])", ""), _rule(r" (&&|\|\|) \w+ [<>=!]+ \w+", "")),
    *(_rule(r"\bif \([^()]+\) (?=\w+\[)", ""), _rule(r"^ +(?!int|float|for|__shared__)\w.*;$", ";")),
    _rule(r"__syncthreads\(\);", "", "if (threadIdx.x + threadIdx.y * 64 < 64) __syncthreads();"),
    _rule(r"for \(int (\w+) = ([^;]+); ([^;]+); [^)]+\)", r"if (int \1 = \2; \3)"),
    *(_confusing("rows", "cols", "stride", "ldx", "ldy"), _confusing("m", "n", "k", "lda")),
    *(
        _confusing("tx", "ty", "t", "lane", "wave", "i", "j"),
        _confusing("top", "left", "first", "row", "col"),
    ),
    *(_confusing("width", "height"), _confusing("sum", "peak", "mean", "squares", "upper", "lower", "scale")),
)
# Each of these keeps the meaning, for any input.
REWRITES: tuple[Operator, ...] = (
    _rule(rf" < {_SIZE}(?! \*)", r" <= \1 - 1"),
    _rule(rf" >= {_SIZE}", r" > \1 - 1"),
    _rule(r"__syncthreads\(\);", "__syncthreads(); __syncthreads();", "__threadfence(); __syncthreads();"),
    _rule(r"\bt / (16|64|8)\b", r"((unsigned short)t / \1)"),
    _rule(r"fmaxf\((\w+), (\w+)\)", r"fmaxf(\2, \1)"),
    _rule(r"^( +)for ", r'\1_Pragma("unroll 2") for ', r'\1_Pragma("nounroll") for '),
    _rule(r"\bx\[(\w+) \* ", r"x[(long)\1 * "),
    _rule(r"\]\[(66|33|17|9)\]", r"][\1 + 2]"),
)


@dataclass(frozen=True)
class SourceMutant:
    path: Path
    source: str
    line: str


def _mutants(path: Path, operator: Operator) -> Iterator[SourceMutant]:
    lines = path.read_text().splitlines()
    for index, line in enumerate(lines):
        for changed in operator(lines, index) if line.startswith(" ") else ():
            source = "\n".join([*lines[:index], changed, *lines[index + 1 :], ""])
            yield SourceMutant(path, source, f"{path.name}:{index + 1}: {changed.strip()}")


def mutants(paths: Sequence[Path], operators: Sequence[Operator], seed: int) -> list[SourceMutant]:
    """All of them, shuffled. The operators take turns, so that those with many places crowd out none."""
    chance = Random(seed)
    pools = [[each for path in paths for each in _mutants(path, operator)] for operator in operators]
    turns = itertools.zip_longest(*(chance.sample(pool, len(pool)) for pool in pools))
    return list({each.source: each for turn in turns for each in turn if each}.values())

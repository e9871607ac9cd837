"""Reads case files: source whose leading comments give its launch and its answers."""

from __future__ import annotations

import re
import shlex
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

from cdna import toolchain
from cdna.codeobject import DEFAULT_TARGET, TARGETS, CodeObject
from engines.engine import engine_names
from fuzz.corpus.answers import Answer, parse_answers
from fuzz.targets.target import GUIDES
from patcher.listing import case_input
from patcher.manifest import RegisterSource
from patcher.outcome import Outcome
from wavesan_support.commandline import UsageError

FOLDER = Path(__file__).parents[2] / "corpora" / "adversarial"
PATCHER = "patcher"
HANDLED = "handled"  # any outcome but invalid and aborted
TRUTH = ""  # stands for every engine that has no line of its own
GPU = "gpu"  # the line that takes the place of TRUTH on a GPU, where it is different

_SUFFIXES = (".hip", ".s")
_FIELD = re.compile(r"([a-z][a-z\d, -]{0,80}):\s*(.*)")
_ANSWER = re.compile(r"(?:expect|(?P<bug>bug)(?: (?P<number>[1-9]\d*))?)(?: (?P<who>[a-z, -]+))?")
_CHOICES: Mapping[str, Sequence[str]] = {
    "target": tuple(TARGETS),
    "rung": tuple(RegisterSource),
    "fuzz": tuple(GUIDES),
    "ordered by": ("flags",),
}
_FREE = ("engine", "object", "compile")


@dataclass(frozen=True)
class CaseVariant:
    """One build of a case file: the plain one, or that with BUG defined as a number."""

    path: Path
    bug: int = 0
    recipe: Mapping[str, Any] = field(default_factory=dict)  # launches and buffers, as in a recipe file
    settings: Mapping[str, str] = field(default_factory=dict)
    answers: Mapping[str, tuple[Answer, ...]] = field(default_factory=dict)  # by engine, and TRUTH
    outcome: str = Outcome.MODIFIED  # the patcher's
    found_by: tuple[str, ...] = ()  # engines that rely on chance, and must find this race at the fixed seeds

    @property
    def name(self) -> str:
        return self.path.stem + ("" if not self.bug else ":bug" if self.bug == 1 else f":bug{self.bug}")

    @property
    def uses_flags(self) -> bool:
        return "ordered by" in self.settings

    def build(self, flags: Sequence[str] = ()) -> bytes:
        """Raises ToolchainError."""
        built = toolchain.build(
            self.path,
            target=self.settings.get("target", DEFAULT_TARGET),
            defines={"BUG": self.bug},
            flags=[*self.settings.get("compile", "").split(), *flags],
        )
        return case_input(CodeObject(built)) if "object" in self.settings else built


def load_cases(paths: Sequence[Path] = ()) -> list[CaseVariant]:
    """The variants of some files and folders; by default, of the corpus that ships with wavesan."""
    files: list[Path] = []
    for path in paths or [FOLDER]:
        inside = sorted(each for each in path.glob("*") if each.suffix in _SUFFIXES)
        if path.is_dir() and not inside:
            raise UsageError(f"{path} holds no .hip or .s file.")
        files += inside or [path]
    return [variant for file in dict.fromkeys(files) for variant in read_case(file)]


def read_case(path: Path) -> list[CaseVariant]:
    try:
        return _variants(path.absolute(), list(_fields(path.read_text("utf-8-sig", "replace"))))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise UsageError(f"{path}: {error}.") from None


def _fields(text: str) -> Iterator[tuple[str, str]]:
    """A line of prose starts with a capital, or has no colon."""
    for line in takewhile(lambda line: line.lstrip().startswith("//"), text.lstrip().splitlines()):
        if match := _FIELD.fullmatch(line.strip().removeprefix("//").strip()):
            yield " ".join(match[1].split()), match[2]


def _variants(path: Path, fields: list[tuple[str, str]]) -> list[CaseVariant]:
    recipe: dict[str, Any] = {"launch": [], "buffers": {}}
    outputs, settings = [], {}
    stated: dict[int, dict[str, str]] = {0: {}}
    for key, value in fields:
        if key == "launch":
            recipe["launch"].append(_launch(value, recipe))
        elif key == "output":
            buffer, _, equals = value.partition("=")
            outputs.append({"buffer": buffer.strip(), "equals": equals.strip()})
        elif match := _ANSWER.fullmatch(key):
            bug = int(match["number"] or bool(match["bug"]))
            stated.setdefault(bug, {}).update(dict.fromkeys(_addressees(match["who"]), value))
        elif key in _FREE or value in _CHOICES.get(key, ()):
            settings[key] = value
        elif key in _CHOICES:
            raise ValueError(f"`{key}:` takes {' or '.join(_CHOICES[key])}, not {value!r}")
        else:
            raise ValueError(f"a header has no field `{key}:`")
    # What the quarantine exports speaks of the patcher alone, and its launch is only a suggestion.
    exported = "fuzz" in settings or {key: list(each) for key, each in stated.items()} == {0: [PATCHER]}
    if not exported:
        stated[0].setdefault(TRUTH, "pass")
        if not recipe["launch"]:
            raise ValueError("the header has no `launch:` line")
    checked = recipe | {"expect": {"outputs": outputs}}
    return [_variant(path, bug, recipe if bug else checked, settings, each) for bug, each in stated.items()]


def _addressees(text: str | None) -> list[str]:
    names = text.replace(",", " ").split() if text else [TRUTH]
    for name in names:
        if name not in (TRUTH, GPU, PATCHER, *engine_names()):
            raise ValueError(f"there is no engine named {name!r}")
    return names


def _variant(
    path: Path, bug: int, recipe: dict[str, Any], settings: dict[str, str], stated: dict[str, str]
) -> CaseVariant:
    outcome = stated.get(PATCHER, Outcome.MODIFIED)
    if outcome not in (HANDLED, *Outcome):
        raise ValueError(f"{outcome!r} is no outcome of the patcher")
    if bug and TRUTH not in stated:
        raise ValueError(f"bug {bug} has no line that says what is wrong")
    answers = {name: parse_answers(text) for name, text in stated.items() if name != PATCHER}
    variant = CaseVariant(path, bug, recipe, settings, answers, outcome)
    floors = _floors() if path.parent == FOLDER else {}
    return replace(
        variant, found_by=tuple(engine for engine, names in floors.items() if variant.name in names)
    )


@cache
def _floors() -> dict[str, list[str]]:
    return tomllib.loads((FOLDER / "floors.toml").read_text())


def _launch(text: str, recipe: dict[str, Any]) -> dict[str, Any]:
    """Takes the flags of `wavesan check`. Those that hold for all launches go into the recipe."""
    words = shlex.split(text)
    if len(words) % 2:
        raise ValueError("each flag of a launch takes one value")
    launch: dict[str, Any] = {"args": []}
    for flag, value in zip(words[::2], words[1::2], strict=True):
        match flag:
            case "--grid" | "--block":
                launch[flag[2:]] = [_number(flag, size) for size in value.split(",")]
            case "--lds":
                launch["lds"] = _number(flag, value)
            case "--kernel":
                launch["kernel"] = value
            case "--arg":
                launch["args"].append(value)
            case "--buffer":
                name, _, recipe["buffers"][name] = value.partition("=")
            case "--timeout" | "--threads":
                recipe[flag[2:]] = _number(flag, value)
            case _:
                raise ValueError(f"a launch has no flag {flag}")
    return launch


def _number(flag: str, text: str) -> int:
    if not text.isdecimal():
        raise ValueError(f"{flag} takes whole numbers, not {text!r}")
    return int(text)

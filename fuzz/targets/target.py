"""What a fuzz target is, and how one input is checked."""

from __future__ import annotations

import traceback
from dataclasses import dataclass
from importlib import import_module
from random import Random
from typing import Any, Protocol

from quarantine.entry import Failure, FailureCase
from wavesan_support.serve import describe_exception

# The packages whose coverage guides each target. They must be instrumented before they are imported.
GUIDES = {
    "patcher": ("patcher", "cdna.codeobject", "cdna.flow", "engines.sites"),
    "decoder": ("cdna.isa",),
    "containers": ("cdna.codeobject",),
    "trace": ("engines",),
    "recipe": ("wavesan",),
}
# The modules of those packages that are left out, since counting their branches is slow and tells little.
UNGUIDED = {
    "patcher": (
        # They assemble and execute the engines' probes, and see an input only through the planner's choices.
        "patcher.assembly",
        *(f"patcher.validate.{name}" for name in ("semantics", "stretch", "terms")),
        # Their branches are refusals, which the target `containers` explores.
        *("cdna.codeobject.elf", "cdna.codeobject.layout"),
    )
}


class Broken(Exception):
    """Something that must hold does not."""

    def __init__(self, failure: Failure, output: bytes | None = None) -> None:
        super().__init__(failure.reason)
        self.failure = failure
        self.output = output


def require(holds: object, promise: str, detail: str = "") -> None:
    if not holds:
        raise Broken(
            Failure("wrong", f"It does not hold that {promise}{detail and f' ({detail})'}.", promise)
        )


class Target(Protocol):
    """A module of this package."""

    STAGES: tuple[str, ...]  # how far an input can get, in order

    def seeds(self) -> list[bytes]: ...

    def mutate(self, data: bytes, chance: Random) -> bytes:
        """A changed input that mostly keeps its structure. It must take any bytes at all."""

    def unpack(self, data: bytes) -> FailureCase:
        """An input of the corpus as the quarantine keeps it."""

    def check(self, case: FailureCase) -> str:
        """The last stage that a case reached. Any exception is a finding."""


def load_target(name: str) -> Target:
    module: Any = import_module(f"fuzz.targets.{name}")
    target: Target = module
    return target


@dataclass(frozen=True)
class TargetResult:
    stage: str = ""
    failure: Failure | None = None
    log: str = ""
    output: bytes | None = None


def check_case(name: str, case: FailureCase) -> TargetResult:
    """Checks a case in this process, with no bounds."""
    try:
        return TargetResult(load_target(name).check(case))
    except Broken as broken:
        return TargetResult("", broken.failure, "", broken.output)
    except Exception as error:
        reason, cause = describe_exception(error)
        return TargetResult(
            "", Failure("aborted", f"The {name} target {reason}.", cause), traceback.format_exc()
        )

"""The `Engine` and `Session` interfaces, and the look-up of an engine by its name."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from cdna.codeobject import CodeObject
    from cdna.device import Completion, Device, Launch, Module, Schedule
    from engines.result import EngineResult

GROUP = "wavesan.engines"


class EngineError(Exception):
    """The engine cannot be used as asked (a usage error); the message is one sentence."""


@dataclass(frozen=True)
class EngineOptions:
    kernels: tuple[str, ...] = ()  # mangled names of the kernels that may be launched; empty for all
    trace: Path | None = None  # where to keep the trace, for engines that make one
    progress: Callable[[int, int], None] | None = None  # workgroups done, and their total
    footprint: bool = False  # each Completion is to list the bytes touched, where the engine can tell


class Session(Protocol):
    """An engine at work on one code object, on one device."""

    @property
    def module(self) -> Module:
        """The object as loaded, patched or not, for its device variables."""

    def dispatch(self, launch: Launch, schedule: Schedule) -> Completion:
        """Runs and checks a launch. What cannot be checked becomes a gap, not an exception."""

    def result(self) -> EngineResult:
        """All that the dispatches so far have shown."""

    def close(self) -> None: ...


class Engine(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def dispatches(self) -> bool:
        """False for an engine that only reads the code, and so needs no device and no launch."""

    def open(self, code: CodeObject, device: Device, options: EngineOptions) -> Session:
        """Loads `code`, which is an original or carries this engine's probes already."""

    def analyze_static(self, code: CodeObject, options: EngineOptions) -> EngineResult:
        """What can be said with no launch: static findings, or how many sites could be watched."""


def engine_names() -> list[str]:
    return sorted({point.name for point in entry_points(group=GROUP)})


def find_engine(name: str) -> Engine:
    for point in entry_points(group=GROUP, name=name):
        engine: Engine = point.load()
        return engine
    raise EngineError(f"There is no engine named {name!r}; choose from {', '.join(engine_names())}.")

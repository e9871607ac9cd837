"""One cell of a matrix: what a worker is given, and what it answers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import Struct

from wavesan.recipe.model import Recipe
from wavesan.report.model import Report
from wavesan_support.limits import GIB

VERSION = 1


@dataclass(frozen=True)
class Cell:
    id: str  # unique in its run, and the name of its report
    recipe: Recipe
    folder: Path = Path()  # where the recipe's file names lead
    informational: bool = False
    save: bool = False  # keep the buffers, in `buffers/` of the attempt's folder


@dataclass(frozen=True)
class Budget:
    """What each cell may take."""

    seconds: float = 600
    memory: int = 8 * GIB
    retries: int = 0  # further attempts after the verdict `error`


@dataclass(frozen=True)
class CellTask:
    cell: Cell  # its folder is absolute
    inputs: Mapping[Path, str]  # the SHA-256 of each file that it reads, by absolute path
    key: str  # changes with whatever could change the result
    build: str
    budget: Budget


class CellManifest(Struct, frozen=True, kw_only=True):
    """What ran, on what, and in which environment."""

    version: int = VERSION
    cell: str
    key: str
    recipe: Recipe
    inputs: dict[str, str]
    build: str
    tools: dict[str, str] = {}
    host: str = ""
    platform: str = ""
    gpu: str | None = None
    health: tuple[str, ...] = ()
    environment: dict[str, str] = {}
    started: str = ""
    seconds: float = 0.0
    stopped: bool = False  # by a sick device: this is no result of the workload's


@dataclass(frozen=True)
class CellOutcome:
    report: Report
    manifest: CellManifest
    sick: Mapping[str, str] = field(
        default_factory=dict
    )  # why, for each "host:gpu" that failed its health check
    files: Mapping[str, bytes] = field(default_factory=dict)  # from a worker that has no access to our disk

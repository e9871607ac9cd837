"""The lock file: the hash of every input of a matrix, and the versions of the tools."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

import msgspec

from wavesan.build import tool_versions
from wavesan.errors import UsageError, listed
from wavesan.matrix.cell import CellTask
from wavesan.recipe.files import write_whole
from wavesan.report.formats import as_json, load_json

VERSION = 1


class Lock(msgspec.Struct, frozen=True, kw_only=True):
    version: int = VERSION
    tools: dict[str, str]
    cells: dict[str, str]  # the hash of what each one's recipe says, however that is spelled
    files: dict[str, str]  # by path from the lock file


def lock_path(matrix: Path) -> Path:
    return matrix.with_suffix(".lock")


def write_lock(path: Path, tasks: Iterable[CellTask], *, partial: bool) -> None:
    """A `partial` run locks its own cells again, and leaves the others as they were."""
    lock = _current(path, tasks)
    if partial and path.exists():
        old = load_json(path, Lock, VERSION)
        lock = Lock(
            tools=lock.tools, cells=_sorted(old.cells | lock.cells), files=_sorted(old.files | lock.files)
        )
    write_whole(path, as_json(lock).encode())


def verify_lock(path: Path, tasks: Iterable[CellTask], *, partial: bool) -> None:
    locked, now = load_json(path, Lock, VERSION), _current(path, tasks)
    changes = [
        f"{tool} is {version}, not {locked.tools.get(tool)}"
        for tool, version in now.tools.items()
        if locked.tools.get(tool) != version
    ]
    for what, before, after in (("", locked.files, now.files), ("the recipe of ", locked.cells, now.cells)):
        changed = [name for name, digest in after.items() if before.get(name) != digest]
        changes += [f"{what}{name} {'has changed' if name in before else 'is new'}" for name in changed]
        changes += [f"{what}{name} is gone" for name in before if name not in after and not partial]
    if changes:
        message = f"The inputs differ from {path}: {listed(changes, 4)}; if that is meant, run with --lock."
        raise UsageError(message, {"changes": changes})


def _current(path: Path, tasks: Iterable[CellTask]) -> Lock:
    cells = {}
    files: dict[Path, str] = {}
    for task in tasks:
        cells[task.cell.id] = hashlib.sha256(
            msgspec.json.encode(task.cell.recipe, order="sorted")
        ).hexdigest()
        files.update(task.inputs)
    folder = path.parent.resolve()
    named = {os.path.relpath(file, folder): digest for file, digest in files.items()}
    return Lock(tools=tool_versions(), cells=_sorted(cells), files=_sorted(named))


def _sorted(table: dict[str, str]) -> dict[str, str]:
    return dict(sorted(table.items()))

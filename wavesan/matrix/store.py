"""The output folder: a folder for each attempt at each cell, which appears whole or not at all."""

import hashlib
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from wavesan.errors import UsageError
from wavesan.matrix.cell import VERSION, CellOutcome
from wavesan.report import model
from wavesan.report.formats import as_json
from wavesan.report.model import Report

_LONGEST_NAME = 100


class _Stamp(msgspec.Struct):
    """The part of a manifest that says whether its result still holds."""

    version: int
    key: str
    stopped: bool


@dataclass(frozen=True)
class History:
    """The attempts at a cell as it now is, less those that a sick device stopped."""

    report: Report | None = None  # the last
    attempts: int = 0


class ResultStore:
    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        self._unfinished = self.root / ".unfinished"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keeps other runs out, and clears away what a killed one left half done."""
        lock = FileLock(self.root / ".lock")
        try:
            if not self.root.exists():
                self.root.mkdir(parents=True, exist_ok=True)
                (self.root / ".gitignore").write_text("*\n")
            lock.acquire(blocking=False)
        except Timeout:
            raise UsageError(f"Another matrix is running in {self.root}.") from None
        except OSError as error:
            raise UsageError(f"Cannot write results in {self.root}: {error.strerror}.") from error
        try:
            shutil.rmtree(self._unfinished, ignore_errors=True)
            self._unfinished.mkdir(exist_ok=True)
            yield
        finally:
            shutil.rmtree(self._unfinished, ignore_errors=True)
            lock.release()

    def attempts(self, cell: str) -> list[Path]:
        """Every attempt's folder, oldest first."""
        found = (path for path in self._folder(cell).glob("attempt-*") if path.name[8:].isdecimal())
        return sorted(found, key=_number)

    def history(self, cell: str, key: str) -> History:
        history = History()
        for attempt in self.attempts(cell):
            try:
                stamp = msgspec.json.decode((attempt / "manifest.json").read_bytes(), type=_Stamp)
                if (stamp.version, stamp.key, stamp.stopped) == (VERSION, key, False):
                    report = msgspec.json.decode((attempt / "report.json").read_bytes(), type=Report)
                    if report.version == model.VERSION:
                        history = History(report, history.attempts + 1)
            except (OSError, ValueError, msgspec.DecodeError):
                continue  # damaged, as by a power cut: the cell runs again
        return history

    def begin(self) -> Path:
        """A folder for an attempt to work in."""
        work = Path(tempfile.mkdtemp(dir=self._unfinished))
        work.chmod(self._unfinished.stat().st_mode)
        return work

    def commit(self, cell: str, work: Path, outcome: CellOutcome) -> None:
        for name, content in outcome.files.items():
            if Path(name).is_absolute() or ".." in Path(name).parts:
                continue
            (work / name).parent.mkdir(parents=True, exist_ok=True)
            (work / name).write_bytes(content)
        (work / "report.json").write_bytes(as_json(outcome.report).encode())
        (work / "manifest.json").write_bytes(as_json(outcome.manifest).encode())
        number = max(map(_number, self.attempts(cell)), default=0) + 1
        folder = self._folder(cell)
        folder.mkdir(parents=True, exist_ok=True)
        work.rename(folder / f"attempt-{number}")

    def _folder(self, cell: str) -> Path:
        """Readable where the id is plain; otherwise a hash keeps ids apart, also where case is ignored."""
        name = re.sub(r"[^a-z0-9_/-]", "_", cell.lower()).replace("/", ".").lstrip(".")[:_LONGEST_NAME]
        if not name or name.replace(".", "/") != cell:
            name += "~" + hashlib.sha256(cell.encode(errors="replace")).hexdigest()[:12]
        return self.root / "cells" / name


def _number(attempt: Path) -> int:
    return int(attempt.name.removeprefix("attempt-"))

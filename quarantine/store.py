"""The store of failures on disk: grouped by cause, capped in size, and safe for concurrent writers.

Each entry is a folder with `entry.json` and its blobs. Writers take one lock. Readers need none, since
`entry.json` changes by one rename, and only after the blobs that it names are in place.
"""

from __future__ import annotations

import hashlib
import os
import platform
import re
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec
import zstandard
from filelock import FileLock, Timeout
from msgspec.structs import replace

from quarantine.entry import (
    FORMAT,
    Blob,
    EntryState,
    Failure,
    FailureCase,
    FailureSample,
    QuarantineEntry,
    entry_id,
)
from quarantine.migration import migrate
from wavesan_support.files import staging, state_folder, write_atomically
from wavesan_support.limits import GIB

DEFAULT_CAP = 2 * GIB

# No loader or unpacker knows this prefix, so a blob cannot be run by accident.
_BLOB_MAGIC = b"wavesan quarantine blob 1\n"
_ID = re.compile(r"[0-9a-f]{10}")
_LOG_CHARACTERS = 32_000
_SOURCES = 8
_LOCK_SECONDS = 60
_PACKAGES = ("wavesan", "msgspec", "pyelftools", "llvmlite", "zstandard")


class StoreError(Exception):
    """The store cannot do what was asked; the message is one sentence."""


class QuarantineStore:
    def __init__(self, root: Path | None = None, cap: int | None = None) -> None:
        self.root = root or _default_root()
        self.cap = _default_cap() if cap is None else cap

    def record(
        self,
        handler: str,
        failure: Failure,
        data: bytes | Iterable[bytes],
        options: Mapping[str, Any],
        *,
        source: str = "",
        log: str = "",
        output: bytes | None = None,
    ) -> QuarantineEntry:
        """Adds a failure, or counts it with those of the same cause. `data` may come in chunks."""
        source = _text(source)
        sample = FailureSample(
            _clean(failure), dict(options), _versions(), source, _text(log[-_LOG_CHARACTERS:])
        )
        with self._staged(sample, data, output) as (sample, stage), self._locked():
            now, name = time.time(), self._name_for(handler, sample.failure)
            old = self._read(name) if self._path(name).exists() else None
            sample = self._admit(name, sample, stage, old.sample if old else None)
            entry = old or QuarantineEntry(name, handler, sample, now, now, count=0)
            return self._write(
                replace(
                    entry,
                    sample=sample if sample.input or not entry.sample.input else entry.sample,
                    count=entry.count + 1,
                    note=sample.note,
                    last_seen=now,
                    # A failure that comes back was not fixed.
                    state=EntryState.OPEN if entry.state is EntryState.FIXED else entry.state,
                    sources=tuple(dict.fromkeys(filter(None, (source, *entry.sources))))[:_SOURCES],
                )
            )

    def keep_minimized(
        self, name: str, case: FailureCase, failure: Failure, output: bytes | None = None
    ) -> QuarantineEntry:
        sample = FailureSample(_clean(failure), case.options, _versions())
        with self._staged(sample, case.data, output) as (sample, stage), self._locked():
            entry = self._read(name)
            sample = self._admit(name, sample, stage, entry.minimized)
            if sample.input is None:
                raise StoreError(sample.note)
            return self._write(replace(entry, minimized=sample))

    def resolve(self, name: str, state: EntryState, comment: str = "") -> QuarantineEntry:
        with self._locked():
            return self._write(replace(self._read(name), state=state, comment=_text(comment)))

    def entries(self) -> list[QuarantineEntry]:
        """Open ones first, worst and newest first. Those that cannot be read are in `unreadable`."""
        found = []
        for name in self._names():
            with suppress(StoreError):
                found.append(self._read(name))
        return sorted(found, key=lambda entry: entry.urgency)

    def unreadable(self) -> list[str]:
        """One sentence for each entry that is damaged, or of another format."""
        problems = []
        for name in self._names():
            try:
                self._read(name)
            except StoreError as error:
                problems.append(str(error))
        return problems

    def find(self, prefix: str) -> QuarantineEntry:
        prefix = prefix.strip().lower()
        names = [name for name in self._names() if prefix and name.startswith(prefix)]
        if len(names) != 1:
            amount = "More than one entry's" if names else "No entry's"
            raise StoreError(f"{amount} id starts with {prefix!r}; `quarantine list` shows them.")
        return self._read(names[0])

    def case(self, entry: QuarantineEntry, sample: FailureSample | None = None) -> FailureCase:
        sample = sample or entry.sample
        if sample.input is None:
            raise StoreError(f"Entry {entry.id} has no input. {sample.note}")
        return FailureCase(self.read(entry, sample.input), sample.options)

    def read(self, entry: QuarantineEntry, blob: Blob) -> bytes:
        try:
            stored = self._blob_path(entry.id, blob).read_bytes().removeprefix(_BLOB_MAGIC)
            data = zstandard.ZstdDecompressor().decompress(stored, max_output_size=blob.size + 1)
            if hashlib.sha256(data).hexdigest() == blob.sha256:
                return data
        except (OSError, zstandard.ZstdError):
            pass
        raise StoreError(f"A file of entry {entry.id} is missing or damaged.")

    def size(self) -> int:
        return sum(map(self._size_of, self._names()))

    def _name_for(self, handler: str, failure: Failure) -> str:
        """The id of a failure's entry. Older entries keep ids that were made in another way."""
        name = entry_id(handler, failure)
        others = [] if self._path(name).exists() else self.entries()
        return next(
            (each.id for each in others if each.handler == handler and each.failure.same_as(failure)), name
        )

    def _size_of(self, name: str) -> int:
        try:
            return sum(path.stat().st_size for path in (self.root / name).iterdir())
        except OSError:  # a writer is changing it
            return 0

    def _names(self) -> list[str]:
        try:
            names = sorted(path.name for path in self.root.iterdir() if _ID.fullmatch(path.name))
            return [name for name in names if self._path(name).exists()]
        except FileNotFoundError:
            return []
        except OSError as error:
            raise StoreError(f"Cannot read the quarantine at {self.root}: {error.strerror}.") from None

    def _path(self, name: str) -> Path:
        return self.root / name / "entry.json"

    def _blob_path(self, name: str, blob: Blob) -> Path:
        return self.root / name / f"{blob.sha256[:32]}.quarantined"

    def _read(self, name: str) -> QuarantineEntry:
        path = self._path(name)
        try:
            document = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
            if document.get("format") != FORMAT:
                raise StoreError(
                    f"{path} has format {document.get('format')}, and this wavesan reads {FORMAT}."
                )
            return replace(msgspec.convert(migrate(document), QuarantineEntry), id=name)
        except (OSError, ValueError, LookupError, TypeError, AttributeError, msgspec.MsgspecError):
            raise StoreError(
                f"{path} cannot be read; delete its folder to start that entry afresh."
            ) from None

    def _write(self, entry: QuarantineEntry) -> QuarantineEntry:
        path = self._path(entry.id)
        write_atomically(path, msgspec.json.format(msgspec.json.encode(entry)), durable=True)
        wanted = {path, *(self._blob_path(entry.id, blob) for blob in entry.blobs)}
        for other in path.parent.iterdir():
            if other not in wanted and other.suffix in (".quarantined", ".partial"):
                other.unlink()
        return entry

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            yield
        except Timeout:
            raise StoreError(
                f"Another process has held the quarantine's lock for {_LOCK_SECONDS} s."
            ) from None
        except OSError as error:
            raise StoreError(f"Cannot write to the quarantine at {self.root}: {error.strerror}.") from None

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self._guarded(), FileLock(self.root / ".lock", timeout=_LOCK_SECONDS):
            yield

    @contextmanager
    def _staged(
        self, sample: FailureSample, data: bytes | Iterable[bytes], output: bytes | None
    ) -> Iterator[tuple[FailureSample, Path]]:
        """Compresses the files before the lock is taken, since that can be slow."""
        with self._guarded(), staging(self.root) as stage:
            try:
                kept = self._pack(stage, [data] if isinstance(data, bytes) else data)
                sample = replace(
                    sample, input=kept, output=None if output is None else self._pack(stage, [output])
                )
            except OSError as error:
                (stage / "draft").unlink(missing_ok=True)
                sample = replace(sample, note=f"The files were not kept: {error.strerror or error}.")
            yield sample, stage

    def _pack(self, stage: Path, chunks: Iterable[bytes]) -> Blob:
        digest, size = hashlib.sha256(), 0
        stream = zstandard.ZstdCompressor(level=1).compressobj()
        with (stage / "draft").open("wb") as file:
            os.fchmod(file.fileno(), 0o600)
            file.write(_BLOB_MAGIC)
            for chunk in chunks:
                digest.update(chunk)
                size += len(chunk)
                file.write(stream.compress(chunk))
                if file.tell() > self.cap:
                    raise OSError("they are larger than the quarantine's cap")
            file.write(stream.flush())
            file.flush()
            os.fsync(file.fileno())
            blob = Blob(digest.hexdigest(), size, file.tell())
        (stage / "draft").replace(stage / blob.sha256)
        return blob

    def _admit(
        self, name: str, sample: FailureSample, stage: Path, replaced: FailureSample | None
    ) -> FailureSample:
        """Moves a sample's files in if they fit under the cap. Only resolved entries make way for them."""
        freed = sum(blob.stored_size for blob in replaced.blobs) if replaced else 0
        excess = self.size() + sum(blob.stored_size for blob in sample.blobs) - freed - self.cap
        if excess > 0 and sample.blobs:
            resolved = [
                each for each in self.entries() if each.state is not EntryState.OPEN and each.id != name
            ]
            if sum(self._size_of(each.id) for each in resolved) < excess:
                note = "The files were not kept: the quarantine is full; see `quarantine review`."
                return replace(sample, input=None, output=None, note=note)
            for each in sorted(resolved, key=lambda each: each.last_seen):
                if excess > 0:
                    excess -= self._size_of(each.id)
                    self._path(each.id).unlink()
                    shutil.rmtree(self.root / each.id)
        (self.root / name).mkdir(exist_ok=True)
        for blob in set(sample.blobs):
            (stage / blob.sha256).replace(self._blob_path(name, blob))
        return sample


def _text(text: str) -> str:
    """File names need not be Unicode, but JSON must."""
    return text.encode(errors="backslashreplace").decode()


def _clean(failure: Failure) -> Failure:
    return replace(failure, reason=_text(failure.reason), cause=_text(failure.cause))


def _default_root() -> Path:
    if chosen := os.environ.get("WAVESAN_QUARANTINE"):
        return Path(chosen).expanduser()
    return state_folder() / "quarantine"


def _default_cap() -> int:
    text = os.environ.get("WAVESAN_QUARANTINE_CAP", "").strip()
    if not text:
        return DEFAULT_CAP
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt]?)(?:i?b)?", text.lower())
    if match is None:
        raise StoreError(f"WAVESAN_QUARANTINE_CAP is {text!r}, which is not a size such as 500M or 2G.")
    return int(float(match[1]) * (1 << 10 * " kmgt".index(match[2] or " ")))


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "system": f"{platform.system()} {platform.machine()}"}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions

"""Atomic file writes, and staging folders that are cleaned up even after their writer is killed."""

from __future__ import annotations

import fcntl
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def write_atomically(path: Path, data: bytes | memoryview, *, durable: bool = False) -> None:
    """Replaces `path` by one rename, making its folder if need be. `durable` also survives a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with draft.open("xb") as file:
            inherit_access(draft, path)
            file.write(data)
        if durable:
            sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def inherit_access(draft: Path, replaced: Path) -> None:
    """Gives a new file the mode of the one that it will replace and, where we may, its owner and group."""
    with suppress(FileNotFoundError):
        status = replaced.stat()
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.chown(draft, owner, group)
        with suppress(PermissionError):  # some file systems have no modes
            draft.chmod(status.st_mode & 0o777)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def staging(parent: Path) -> Iterator[Path]:
    """A private folder in `parent`, to rename finished files out of. Those of dead writers are removed."""
    # A lock on a folder says nothing to other hosts that share the disk, so each host sweeps only its own.
    prefix = f".wavesan-{zlib.crc32(os.uname().nodename.encode()):08x}-"
    for stale in parent.glob(f"{prefix}*.partial"):
        with suppress(OSError), _locked(stale, fcntl.LOCK_NB) as held:
            if held:
                shutil.rmtree(stale)
    while True:
        stage = parent / f"{prefix}{os.urandom(8).hex()}.partial"
        stage.mkdir(mode=0o700)
        try:
            with _locked(stage, 0):
                # Another writer's sweep may have come between the making and the locking.
                if stage.exists():
                    yield stage
                    return
        finally:
            shutil.rmtree(stage, ignore_errors=True)


@contextmanager
def _locked(folder: Path, flags: int) -> Iterator[bool]:
    descriptor, held = None, False
    try:
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
            held = True
        yield held
    finally:
        if descriptor is not None:
            os.close(descriptor)


def state_folder() -> Path:
    """Where what must outlive a cleared cache is kept."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "wavesan"

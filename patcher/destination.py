"""Checks that an output path is safe to write, and commits the output with one rename."""

from __future__ import annotations

import errno
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from patcher.outcome import RequestError
from wavesan_support.files import sync

_OUR_FILE = re.compile(r"[0-9a-f]{16}\.gfx\w+\.wavesan\.hsaco")
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def member_file_name(sha256: str, target: str) -> str:
    """An object's name in an output folder. It starts with the original's hash, as `--object` takes it."""
    return f"{sha256[:16]}.{target}.wavesan.hsaco"


def resolve(source: Path, out: Path) -> Path:
    """The real path that `out` names, if writing there can lose nothing but earlier output."""
    real = Path(os.path.realpath(out))
    try:
        if real.exists() and (real.samefile(source) or real in source.resolve().parents):
            what = "holds" if real.is_dir() else "is"
            raise RequestError(
                f"The output {out} {what} the input, which is never overwritten; choose another."
            )
        if real.is_symlink() or (real.exists() and not real.is_dir() and not real.is_file()):
            raise RequestError(f"The output {out} is neither a regular file nor a folder.")
        if real.is_dir():
            _check_ours(real)
        if not real.parent.is_dir():
            raise RequestError(f"Cannot write {out}: there is no folder {real.parent}.")
    except OSError as error:
        raise RequestError(f"Cannot write {out}: {error.strerror}.") from None
    return real


def _check_ours(folder: Path) -> None:
    for path in folder.iterdir():
        if not _OUR_FILE.fullmatch(path.name) or path.is_dir():
            raise RequestError(
                f"The output {folder} is a folder with files that are not ours, such as {path.name}."
            )


def commit(draft: Path, out: Path) -> None:
    """Makes a finished draft durable, and then `out`. A folder that it replaces is left at `draft`."""
    if out.exists() and out.is_dir() != draft.is_dir():
        found, wanted = ("folder", "file") if out.is_dir() else ("file", "folder")
        raise RequestError(f"The output {out} is a {found}, but this input gives a {wanted}.")
    for path in [*draft.iterdir(), draft] if draft.is_dir() else [draft]:
        sync(path)
    with suppress(FileNotFoundError):
        shutil.copymode(out, draft)
    try:
        draft.replace(out)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        _check_ours(out)
        _exchange(draft, out)
    # The rename has happened, so a folder that cannot be synced must not turn it into a failure.
    with suppress(OSError):
        sync(out.parent)


def _exchange(draft: Path, out: Path) -> None:
    import ctypes  # noqa: PLC0415 (start-up: only replacing a folder needs it)

    swap = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)
    if swap and swap(_AT_FDCWD, os.fsencode(draft), _AT_FDCWD, os.fsencode(out), _RENAME_EXCHANGE) == 0:
        return
    number = ctypes.get_errno() if swap else errno.ENOSYS
    if number in (errno.EINVAL, errno.ENOSYS):
        raise RequestError(f"This file system cannot replace the folder {out} in one step; remove it first.")
    raise OSError(number, os.strerror(number))

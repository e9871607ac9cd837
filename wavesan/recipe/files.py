"""Finds, reads and writes users' files, with one sentence for each failure."""

import codecs
import errno
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from wavesan.errors import MissingInput, UsageError
from wavesan_support.commandline import ToolError
from wavesan_support.files import write_atomically

_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# Their entries lead to files that are open already, which a rename would cut off from their writers.
_DESCRIPTOR_FOLDERS = (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))


@dataclass(frozen=True)
class Folder:
    """Where the file names of a recipe lead."""

    base: Path = Path()
    mirror: Path | None = None  # on a worker: a tree that holds copies of the inputs at their absolute paths

    def path(self, name: str) -> Path:
        path = self.base / os.path.expanduser(name)  # noqa: PTH111, since Path raises on an unknown user
        if "\\" in name and not os.path.lexists(path):
            path = self.base / name.replace("\\", "/")
        return path if self.mirror is None else mirrored(self.mirror, path)


def mirrored(mirror: Path, path: Path) -> Path:
    return mirror / str(path.absolute()).lstrip("/")


def read_bytes(path: Path, limit: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(limit)
    except FileNotFoundError:
        raise MissingInput(f"There is no file {path}.") from None
    except IsADirectoryError:
        raise UsageError(f"{path} is a folder, not a file.") from None
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from error


def read_text(path: Path) -> str:
    """Text as editors save it: any byte-order mark, any line ending, UTF-8 or else Windows-1252."""
    data = read_bytes(path)
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        text = data.decode("utf-32", "replace")
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", "replace")
    else:
        try:
            text = data.decode("utf-8")
        except UnicodeDecodeError:
            text = data.decode("cp1252", "replace")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def refuse_overwriting(output: Path | None, inputs: Iterable[Path], what: str) -> None:
    """Raises UsageError if `output` is one of `inputs`, under whatever name."""
    for path in inputs if output and os.path.isfile(output) else ():  # noqa: PTH113 (Path raises on long names)
        if output and os.path.exists(path) and output.samefile(path):  # noqa: PTH110
            raise UsageError(f"{what} cannot replace {output}, which is an input; give it a file of its own.")


def write_whole(path: Path, data: bytes | memoryview) -> None:
    """Readers see the old file or the new one, even if this process is killed."""
    try:
        if (path.exists() and not path.is_file()) or path.absolute().parent in _DESCRIPTOR_FOLDERS:
            path.write_bytes(data)
        else:
            write_atomically(path.resolve(), data)
    except OSError as error:
        kind = ToolError if error.errno in _NO_SPACE else UsageError
        raise kind(f"Cannot write {path}: {error.strerror}.") from error

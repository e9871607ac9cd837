"""Downloads wheels that are pinned by hash, and unpacks them as data. Nothing in them is ever imported."""

import hashlib
import subprocess
import sys
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from wavesan_support.files import staging


class WheelUnavailable(Exception):
    """A wheel is not on the disk and cannot be fetched."""


@dataclass(frozen=True)
class PinnedWheel:
    requirement: str
    sha256: str
    python: str = "3.11"  # with `platform`, these choose the same file on every host
    platform: str = "manylinux_2_28_x86_64"

    def folder(self, root: Path, name: str) -> Path:
        return root / f"{name}-{self.sha256[:12]}"

    def unpacked(self, root: Path, name: str, unpack: Callable[[zipfile.ZipFile, Path], None]) -> Path:
        """The folder that `unpack` has filled, now or earlier. A wheel that was put in `root` is used."""
        folder = self.folder(root, name)
        if folder.exists():
            return folder
        from filelock import FileLock  # noqa: PLC0415 (it imports asyncio, which slows every start)

        try:
            root.mkdir(parents=True, exist_ok=True)
            with FileLock(root / f"{name}.lock"), staging(root) as scratch:
                if not folder.exists():
                    with zipfile.ZipFile(self._find(root) or self._download(root, scratch)) as archive:
                        unpack(archive, scratch / name)
                    (scratch / name).rename(folder)
        except OSError as error:
            raise WheelUnavailable(f"Cannot unpack {self.requirement} in {root}: {error.strerror}.") from None
        return folder

    def _find(self, place: Path) -> Path | None:
        for path in place.glob("*.whl"):
            with path.open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() == self.sha256:
                    return path
        return None

    def _download(self, root: Path, scratch: Path) -> Path:
        print(f"wavesan: downloading {self.requirement}, once, for {root}", file=sys.stderr, flush=True)
        command = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"]
        command += ["--python-version", self.python, "--platform", self.platform, "--dest", str(scratch)]
        done = subprocess.run(
            [*command, self.requirement],
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr if sys.stderr.isatty() else subprocess.DEVNULL,  # pip's progress bar
            stderr=subprocess.PIPE,
            text=True,
            check=False,
        )
        if path := self._find(scratch):
            return path
        why = done.stderr.strip().rpartition("\n")[2] if done.returncode else "its hash is not the pinned one"
        raise WheelUnavailable(f"Cannot fetch {self.requirement} ({why}); put the wheel in {root}.")

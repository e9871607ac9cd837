"""Production code objects from two wheels, downloaded once, pinned by hash and unpacked as data.

`python -m benchmarks.vendor` fills the cache and prints what it holds. Nothing in it is ever imported.
"""

from __future__ import annotations

import hashlib
import shutil
import zipfile
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

from cdna.codeobject import DEFAULT_TARGET, TARGETS, CodeObject
from cdna.codeobject.containers import load
from wavesan_support.cache import cache_folder
from wavesan_support.wheels import PinnedWheel

# Each wheel, with globs of the files to keep.
_WHEELS = {
    "aiter": (
        PinnedWheel(
            "amd-aiter==0.1.7.post2.dev18", "fe139d74438217c35e87e3b961166bac8db2d381eadccb371da2e63615f05a31"
        ),
        ("aiter_meta/hsa/*.co", "aiter_meta/hsa/*.csv"),
    ),
    "cupy": (
        PinnedWheel(
            "cupy-rocm-7-0==14.2.0",
            "c5b5fbd252284722d177836eda0efe45e4be5ab3d4b43e45b7de7919cd211d06",
            python="3.13",
            platform="manylinux2014_x86_64",
        ),
        ("cupy/cuda/cub.*.so", "cupy/cuda/thrust.*.so", "cupy/random/_generator_api.*.so"),
    ),
}
SETS = tuple(_WHEELS)


@dataclass(frozen=True)
class VendorObject:
    set: str
    target: str
    name: str  # such as "fmoe/silu/fmoe_bf16_....co" or "cub.0.hsaco"
    path: Path  # a bare code object

    def data(self) -> bytes:
        return self.path.read_bytes()

    def code(self) -> CodeObject:
        return CodeObject(self.data())


def objects(name: str, target: str = DEFAULT_TARGET) -> list[VendorObject]:
    """All objects of the set "aiter" or "cupy" for a target, by name."""
    root = folder(name) / target
    paths = sorted(path for path in root.rglob("*") if path.suffix in (".co", ".hsaco"))
    return [VendorObject(name, target, str(path.relative_to(root)), path) for path in paths]


def sample(name: str, target: str = DEFAULT_TARGET, count: int = 12) -> list[VendorObject]:
    """A fixed sample. It takes from each family of kernels in turn; for CuPy, the smallest objects first."""
    every = objects(name, target)
    if name == "cupy":
        return sorted(every, key=lambda each: each.path.stat().st_size)[:count]
    families: dict[str, list[VendorObject]] = {}
    for each in sorted(every, key=lambda each: hashlib.sha256(each.name.encode()).digest()):
        families.setdefault(each.name.replace("/", "_").split("_")[0], []).append(each)
    ranked = [(rank, each.name, each) for family in families.values() for rank, each in enumerate(family)]
    return [each for _, _, each in sorted(ranked, key=lambda row: row[:2])[:count]]


def largest() -> VendorObject:
    """CuPy's gfx950 object of 16.4 MB."""
    return max(objects("cupy"), key=lambda each: each.path.stat().st_size)


def host_binaries() -> list[Path]:
    """CuPy's libraries with `.hip_fatbin` sections, smallest first."""
    return sorted((folder("cupy") / "host").iterdir(), key=lambda path: path.stat().st_size)


def folder(name: str) -> Path:
    """A set's unpacked files, with a folder for each target. Raises WheelUnavailable."""
    wheel, members = _WHEELS[name]
    return wheel.unpacked(cache_folder("vendor"), name, partial(_unpack, members))


def _unpack(members: tuple[str, ...], archive: zipfile.ZipFile, out: Path) -> None:
    for name in archive.namelist():
        if not any(fnmatch(name, glob) for glob in members):
            continue
        is_host = name.endswith(".so")
        place = out / "host" / Path(name).name if is_host else out / name.removeprefix("aiter_meta/hsa/")
        place.parent.mkdir(parents=True, exist_ok=True)
        with archive.open(name) as source, place.open("wb") as copy:
            shutil.copyfileobj(source, copy)
        if is_host:
            _extract(place, out)


def _extract(library: Path, out: Path) -> None:
    members = load(library).members
    for target in TARGETS:
        (out / target).mkdir(exist_ok=True)
        for index, member in enumerate(each for each in members if each.target == target):
            (out / target / f"{library.name.split('.')[0].strip('_')}.{index}.hsaco").write_bytes(
                member.data()
            )


def main() -> None:
    print(f"{'set':8}{'target':8}{'objects':>8}{'MB':>8}")
    for name in SETS:
        for target in TARGETS:
            sizes = [each.path.stat().st_size for each in objects(name, target)]
            print(f"{name:8}{target:8}{len(sizes):8,}{sum(sizes) / 1e6:8.1f}")


if __name__ == "__main__":
    main()

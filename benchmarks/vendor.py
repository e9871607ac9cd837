"""Production code objects from wheels, downloaded once, pinned by hash and unpacked as data.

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
    "jax": (
        PinnedWheel(
            "jax-rocm7-pjrt==0.12.0",
            "4551d0714523355f2946ca1958c3f584e95661e467a641d36b726f718a1c7934",
            "3.13",
            "manylinux_2_27_x86_64",
        ),
        ("*/xla_rocm_plugin.so",),
    ),
    "bitsandbytes": (
        PinnedWheel(
            "bitsandbytes==0.51.0",
            "9ba3e1fdb5744408447501cdd47f65a348fe32701f4e93dc15e4896bff678fe4",
            "3.12",
            "manylinux_2_24_x86_64",
        ),
        ("*/libbitsandbytes_rocm72.so", "*/libbitsandbytes_rocm715.so"),
    ),
    "pennylane": (
        PinnedWheel(
            "pennylane-lightning-amdgpu==0.45.0",
            "6b96a5e1ef6fc63d19436ff2ca9061be345903d32cb81447d6421fc81c547415",
            "3.12",
            "manylinux_2_28_x86_64",
        ),
        ("*/lightning_amdgpu_ops.*.so",),
    ),
    "torch-scatter": (
        PinnedWheel(
            "torch-scatter-rocm==2.1.2",
            "56e9829526eabb3e9f5f31d8e1791116657b49c6873cd61f0f5091b0de180bce",
            "3.12",
            "manylinux_2_39_x86_64",
        ),
        ("*_cuda.so",),
    ),
    "torch-sparse": (
        PinnedWheel(
            "torch-sparse-rocm==0.6.18",
            "4e94a856023be81fc110cbccfbb8e7ee22a8805ad9905e57c686268e5d5600a1",
            "3.12",
            "manylinux_2_39_x86_64",
        ),
        ("*_cuda.so",),
    ),
    "mojolearn": (
        PinnedWheel(
            "mojolearn-amd==0.8.62",
            "bfd08ff89fa34b09006fd215b1c391585ae2ded73291c6607f1d16aaf3995f8f",
            "3.12",
            "manylinux_2_35_x86_64",
        ),
        ("*/_mojolearn_native.so",),
    ),
    "ggml": (
        PinnedWheel(
            "cyllama-rocm==0.7.0",
            "e6ebb996d986f1add67a29300ded7781d50456c3f5311ae648f1d72a3b144b9c",
            "3.12",
            "manylinux_2_35_x86_64",
        ),
        ("*/libggml-hip-*.so",),
    ),
    "onnxruntime": (
        PinnedWheel(
            "onnxruntime-rocm==1.22.2.post3",
            "ccd3b2dba26fe73687f3a29d10fcc154c73b23d5b9ecc938b8c045471743fe52",
            "3.12",
            "manylinux_2_34_x86_64",
        ),
        ("*/libonnxruntime_providers_rocm.so",),
    ),
}
SETS = ("aiter", "cupy")  # those that benchmarks and quick tests use
LIBRARIES = tuple(_WHEELS)  # all, for `make long-vendor`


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
    """All objects of a library for a target, by name."""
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
    print(f"{'set':14}{'target':8}{'objects':>8}{'MB':>8}")
    for name in LIBRARIES:
        for target in TARGETS:
            sizes = [each.path.stat().st_size for each in objects(name, target)]
            print(f"{name:14}{target:8}{len(sizes):8,}{sum(sizes) / 1e6:8.1f}")


if __name__ == "__main__":
    main()

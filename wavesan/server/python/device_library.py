"""Compiles wavesan/torch/device.cpp for a program's torch."""

from __future__ import annotations

import hashlib
import os
import shlex
import subprocess
import tempfile
from importlib.resources import files
from pathlib import Path

from cdna.device import DeviceError
from wavesan.frontend.messages import BuildDevice
from wavesan_support.cache import DiskCache

_NAME = "wavesan_torch_device.so"


def device_library(torch: BuildDevice) -> Path:
    """zig cannot compile it, since it must use the C++ library that torch was built with."""
    source = files("wavesan.torch").joinpath("device.cpp").read_bytes()
    key = hashlib.sha256(repr((source, torch.version, torch.cxx11_abi)).encode()).hexdigest()
    library = DiskCache.NATIVE.fetch(key)
    if library is None:
        library = _compile(source, torch)
        DiskCache.NATIVE.keep(key, library)
    return DiskCache.NATIVE.as_file(_NAME, library)


def _compile(source: bytes, torch: BuildDevice) -> bytes:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    with tempfile.TemporaryDirectory(prefix="wavesan-") as folder:
        library = Path(folder) / _NAME
        flags = [
            "-std=c++20",
            "-O1",
            "-w",
            "-shared",
            "-fPIC",
            f"-D_GLIBCXX_USE_CXX11_ABI={torch.cxx11_abi:d}",
        ]
        inputs = [f"-I{torch.folder}/include", "-xc++", "-", f"-L{torch.folder}/lib", "-lc10", "-ltorch_cpu"]
        try:
            ran = subprocess.run(
                [*compiler, *flags, *inputs, "-o", library], input=source, capture_output=True
            )
        except OSError:
            raise DeviceError(
                f"torch's emulated device needs a C++ compiler once, and there is no {compiler[0]}; "
                "install g++, or name another in CXX."
            ) from None
        if ran.returncode:
            lines = ran.stderr.decode(errors="replace").splitlines()
            cause = next((line for line in lines if "error" in line), "".join(lines[-1:]))
            raise DeviceError(
                f"The device does not compile for torch {torch.version.split()[0]} ({cause.strip()})."
            )
        return library.read_bytes()

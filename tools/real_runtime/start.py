"""Installs the runtime, builds the mock driver, and starts a command with both."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from cdna.hip import RUNTIME_VARIABLE
from cdna.toolchain import zig
from tools.real_runtime import topology
from wavesan.devices.environment import MOCK_DRIVER
from wavesan_support.cache import cache_folder

_VERSION = "6.3.3"  # the newest on conda-forge, which does not know gfx950
_HERE = Path(__file__).parent


def environment() -> dict[str, str]:
    """The variables that put a process, and all that it starts, on the rig."""
    libraries = _made_once(f"rocm-{_VERSION}", _install) / "lib"
    sources = b"".join(path.read_bytes() for path in (Path(__file__), *sorted(_HERE.glob("*.[ch]"))))
    key = hashlib.sha256(sources + repr((_settings(), topology.files())).encode()).hexdigest()[:16]
    driver = _made_once(f"driver-{key}", _build) / "driver.so"
    # ROCr is loaded up front, since a library that is opened with RTLD_DEEPBIND would not see the mock.
    preload = f"{driver}:{libraries / 'libstdc++.so.6'}:{libraries / 'libhsa-runtime64.so.1'}"
    return {
        "LD_PRELOAD": ":".join(filter(None, (preload, os.environ.get("LD_PRELOAD")))),
        MOCK_DRIVER: preload,
        RUNTIME_VARIABLE: str(libraries / "libamdhip64.so"),
        "LD_LIBRARY_PATH": ":".join(filter(None, (str(driver.parent), os.environ.get("LD_LIBRARY_PATH")))),
        "HSA_ENABLE_SDMA": "0",  # the mock has no copy engine, so ROCr copies with kernels
    }


def _made_once(name: str, make: Callable[[Path], None]) -> Path:
    folder = cache_folder("real-runtime") / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / ".complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            make(folder)
            (folder / ".complete").touch()
    return folder


def _install(folder: Path) -> None:
    manager = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
    if manager is None:
        sys.exit(
            "real-runtime: AMD's runtime comes from conda-forge, so this needs micromamba, mamba or conda."
        )
    options = ("--quiet", "--yes", "--prefix", str(folder), "--override-channels", "--channel", "conda-forge")
    subprocess.run(
        [manager, "create", *options, f"hip-runtime-amd={_VERSION}"], check=True, stdout=sys.stderr
    )


def _settings() -> dict[str, str]:
    """How the driver starts the emulator, in a process that may be no Python program."""
    paths = sysconfig.get_path("purelib"), str(_HERE.parents[1])
    return {
        "LIBPYTHON": str(Path(*sysconfig.get_config_vars("LIBDIR", "INSTSONAME"))),
        "START_GPU": f"import site; [site.addsitedir(each) for each in {paths!a}]; import {__package__}.gpu",
    }


def _build(folder: Path) -> None:
    for name, text in topology.files().items():
        (folder / "topology" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "topology" / name).write_text(text)
    _build_forwarder(folder)
    values = _settings() | {"TOPOLOGY": str(folder / "topology")}
    defines = [f"-D{name}={json.dumps(value, ensure_ascii=False)}" for name, value in values.items()]
    defines.append(f"-DGPU_ID={topology.GPU_ID}")
    compiler = [
        str(zig()),
        "cc",
        "-shared",
        "-fPIC",
        "-O1",
        "-Wall",
        "-Werror",
        "-target",
        "x86_64-linux-gnu",
    ]
    subprocess.run(
        [*compiler, *defines, *map(str, _HERE.glob("*.c")), "-o", f"{folder}/driver.so"], check=True
    )


def _build_forwarder(folder: Path) -> None:
    """A library that only leads to AMD's, under the names that programs are linked against or open."""
    real = folder.parent / f"rocm-{_VERSION}/lib/libamdhip64.so"
    versions = sorted(set(re.findall(rb"\0(hip_\d+\.\d+)(?=\0)", real.read_bytes())))
    (folder / "versions").write_bytes(b"".join(b"%s { };\n" % each for each in versions))
    linker = [zig(), "ld.lld", "-shared", "-m", "elf_x86_64", "--version-script", folder / "versions"]
    subprocess.run(
        [*map(str, linker), real, "-rpath", real.parent, "-o", folder / "libamdhip64.so.7"], check=True
    )
    (folder / "libamdhip64.so").symlink_to("libamdhip64.so.7")


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] in ("-h", "--help"):
        sys.exit("usage: tools/real-runtime COMMAND...")
    try:
        os.execvpe(
            sys.argv[1], sys.argv[1:], os.environ | ({} if MOCK_DRIVER in os.environ else environment())
        )
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"real-runtime: cannot run {sys.argv[1]}: {error}")

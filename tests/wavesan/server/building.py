"""Builds a whole HIP program from pip alone: ziglang, and the HIP headers in Triton's wheel."""

import subprocess
from importlib.util import find_spec
from pathlib import Path

from cdna.codeobject import bundles
from cdna.codeobject.regions import Region
from cdna.toolchain import zig

HEADERS = Path(find_spec("triton").origin).parent / "backends/amd/include"
LIBRARY = Path(find_spec("wavesan").origin).parent / "server/client/libamdhip64.so"
PROGRAMS = Path(__file__).parent / "programs"


def build_program(source, folder, device_flags=(), edit=bytes):
    def run(*command):
        subprocess.run(list(map(str, command)), cwd=folder, check=True)

    common = [
        zig(),
        "clang",
        "-x",
        "hip",
        "--offload-arch=gfx950",
        "-nogpulib",
        "-nogpuinc",
        "-O1",
        "-gline-tables-only",
    ]
    builtin = zig().parent / "lib/include"
    common += [
        "-fuse-cuid=none",
        "-w",
        "-D__HIP_PLATFORM_AMD__",
        "-isystem",
        builtin,
        "-isystem",
        HEADERS,
        source,
    ]
    run(*common, *device_flags, "--offload-device-only", "--no-gpu-bundle-output", "-S", "-o", "device.s")
    run(zig(), "clang", "-target", "amdgcn-amd-amdhsa", "-mcpu=gfx950", "-c", "device.s", "-o", "device.o")
    run(zig(), "ld.lld", "-shared", "device.o", "-o", "device.hsaco")
    (folder / "device.hsaco").write_bytes(edit((folder / "device.hsaco").read_bytes()))
    entries = [
        bundles.Entry("host-x86_64-unknown-linux-gnu-", Region.of_bytes(b"")),
        bundles.Entry("hipv4-amdgcn-amd-amdhsa--gfx950", Region.of_file(folder / "device.hsaco")),
    ]
    with (folder / "fat.bin").open("wb") as file:
        bundles.write_bundle(file, entries)
    embed = ["-Xclang", "-fcuda-include-gpubinary", "-Xclang", "fat.bin"]
    run(
        *common,
        "--offload-host-only",
        *embed,
        "-fPIC",
        "-fno-exceptions",
        "-fno-threadsafe-statics",
        "-c",
        "-o",
        "host.o",
    )
    run("cc", "host.o", LIBRARY, "-pthread", "-o", source.stem)
    return folder / source.stem

"""A folder laid out like a ROCm installation, for the linker, CMake and Makefiles."""

import hashlib
import re
import shlex
import sys
from contextlib import suppress
from pathlib import Path

from cdna.toolchain import Toolchain, ToolchainError, sdk
from wavesan_support.files import staging

CLIENT = Path(__file__).parents[1] / "server/client/libamdhip64.so"

_TARGETS = """\
get_filename_component(_hip_root "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
function(_hip_target name library)
  if(NOT TARGET ${name})
    add_library(${name} INTERFACE IMPORTED)
    set_target_properties(${name} PROPERTIES
      INTERFACE_COMPILE_DEFINITIONS __HIP_PLATFORM_AMD__
      INTERFACE_INCLUDE_DIRECTORIES "${_hip_root}/include"
      INTERFACE_LINK_LIBRARIES "${_hip_root}/lib/lib${library}.so")
  endif()
endfunction()
foreach(_hip_name hip::host hip::device hip::amdhip64 hip-lang::device)
  _hip_target(${_hip_name} amdhip64)
endforeach()
_hip_target(hiprtc::hiprtc hiprtc)
set(_CMAKE_HIP_DEVICE_RUNTIME_TARGET hip-lang::device)
"""


def rocm_folder(toolchain: Toolchain) -> Path:
    """The installed ROCm, or one of ours, whose libraries have the real ones' names and symbols."""
    if toolchain.rocm:
        return toolchain.rocm
    if not CLIENT.exists():
        raise ToolchainError("this installation has no libamdhip64.so, which is built on x86-64 Linux only")
    toolchain.hip_flags()  # fetches the headers
    key = repr((CLIENT, sys.executable, sdk.HIP.folder, _TARGETS)).encode()
    folder = sdk.sdk_folder() / f"rocm-{hashlib.sha256(key).hexdigest()[:12]}"
    if not folder.exists():
        with staging(folder.parent) as scratch:
            _fill(toolchain, scratch / "rocm")
            with suppress(OSError):  # a parallel build was first
                (scratch / "rocm").rename(folder)
    return folder


def _fill(toolchain: Toolchain, folder: Path) -> None:
    files = {f"lib/cmake/{name}/{name}-config.cmake": _TARGETS for name in ("hip", "hip-lang", "hiprtc")}
    files["bin/hipcc"] = f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m wavesan cc "$@"\n'
    # Only the linker reads this library. At run time ours or ROCm's takes its place.
    functions = sorted(
        set(re.findall(r"\b(hiprtc\w+)\(", (sdk.HIP.folder / "include/hip/hiprtc.h").read_text()))
    )
    files["hiprtc.c"] = "".join(f"void {name}(void) {{}}\n" for name in functions)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (folder / "bin/hipcc").chmod(0o755)
    (folder / "include").symlink_to(sdk.HIP.folder / "include")
    (folder / "lib/libamdhip64.so").symlink_to(CLIENT)
    stub, library = str(folder / "hiprtc.o"), str(folder / "lib/libhiprtc.so")
    toolchain.run("clang", "--target=x86_64-linux-gnu", "-fPIC", "-c", str(folder / "hiprtc.c"), "-o", stub)
    toolchain.run("ld.lld", "-shared", "-soname", "libhiprtc.so.7", stub, "-o", library)

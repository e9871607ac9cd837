"""Compiles HIP and assembly. docs/guides/cc.md says where the compiler and AMD's headers come from."""

from cdna.toolchain.compiler import Toolchain, ToolchainError, find_toolchain, pinned_toolchain, zig
from cdna.toolchain.objects import (
    ASSEMBLY_SUFFIXES,
    HIP_SUFFIXES,
    assemble,
    build,
    compile_file,
    compile_hip,
    inputs,
)

__all__ = [
    "ASSEMBLY_SUFFIXES",
    "HIP_SUFFIXES",
    "Toolchain",
    "ToolchainError",
    "assemble",
    "build",
    "compile_file",
    "compile_hip",
    "find_toolchain",
    "inputs",
    "pinned_toolchain",
    "zig",
]

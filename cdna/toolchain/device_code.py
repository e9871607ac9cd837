"""Turns one HIP source, or LLVM bitcode, into a linked code object for one GPU."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from cdna.toolchain import shared_layout
from cdna.toolchain.compiler import Toolchain, ToolchainError

RUNTIME_HEADER = "hip/hip_runtime.h"
# Names that change what HIP's and the C library's headers declare.
CONFIGURING_MACRO = r"(?:_|HIP|ROC|CUDA|NDEBUG\b|USE_PROF_API\b)"
_OF_ONE_SOURCE = re.compile(rf"-[DU](?!{CONFIGURING_MACRO})|-I|-iquote|-cuid=|-f\w+-prefix-map=|-W")
_UNAWAITED_WRITE_BACK = re.compile(
    rb"(?s:;;#ASMSTART.*?;;#ASMEND)"
    rb"|^(?P<write_back>\tbuffer_wbl2.*\n)(?!(?:\t[.;].*\n)*\ts_waitcnt vmcnt\(0\))",
    re.MULTILINE,
)


def device_flags(toolchain: Toolchain, target: str, options: Sequence[str]) -> list[str]:
    only = "--offload-device-only", "--no-gpu-bundle-output", f"--offload-arch={target}"
    return [*toolchain.hip_flags(), *only, *toolchain.device_libraries(target, options)]


def run_with_header(
    toolchain: Toolchain, header: str | None, flags: Sequence[str], options: Sequence[str], *rest: str
) -> str:
    """Runs clang with the header precompiled, which saves most of the time of a small source.

    A source that fails is built again without it, so that its errors are those of a plain build.
    """
    if header:
        try:
            shared = [*flags, *(option for option in options if not _OF_ONE_SOURCE.match(option))]
            return toolchain.run("clang", *flags, *options, *toolchain.precompiled(header, shared), *rest)
        except ToolchainError as error:
            if not error.log:
                raise
    return toolchain.run("clang", *flags, *options, *rest)


def link_listing(toolchain: Toolchain, listing: Path, log: str, target: str, options: Sequence[str]) -> str:
    """Makes `listing`.co from clang's assembly, and gives the diagnostics in `log`.

    `log` comes from a compile with `shared_layout.FLAGS`.
    """
    diagnostics, module = shared_layout.split_log(log)
    versions = [option for option in options if option.startswith("-mcode-object-version")]
    processor = "--target=amdgcn-amd-amdhsa", f"-mcpu={target}", *versions
    layout = shared_layout.section(toolchain, module, processor, listing.with_suffix(".ll"))
    listing.write_bytes(_wait_for_write_backs(listing.read_bytes()) + layout.encode())
    toolchain.run("clang", *processor, "-c", "-o", str(listing.with_suffix(".o")), str(listing))
    link(toolchain, listing.with_suffix(".o"))
    return diagnostics


def _wait_for_write_backs(assembly: bytes) -> bytes:
    """clang 22 can drop the wait of a release (llvm/llvm-project#178316). Inline assembly stays as it is."""
    return _UNAWAITED_WRITE_BACK.sub(
        lambda found: found[0] + b"\ts_waitcnt vmcnt(0)\n" * bool(found["write_back"]), assembly
    )


def link(toolchain: Toolchain, unlinked: Path) -> None:
    output = str(unlinked.with_suffix(".co"))
    toolchain.run("ld.lld", "-shared", "--no-undefined", "--threads=1", str(unlinked), "-o", output)

"""Says which wavesan this is, and which tools it stands on."""

from functools import cache
from importlib import metadata

from wavesan_support.sources import PACKAGES, hash_sources

# Those that decide a result: the two compilers, the ELF writer, and the source of random data.
_TOOLS = ("wavesan", "ziglang", "llvmlite", "lief", "numpy")


@cache
def tool_versions() -> dict[str, str]:
    versions = {}
    for tool in _TOOLS:
        try:
            versions[tool] = metadata.version(tool)
        except metadata.PackageNotFoundError:
            versions[tool] = "absent"
    return versions


@cache
def build_id() -> str:
    """A hash of wavesan's own source, which tells two checkouts of one version apart."""
    return hash_sources(*PACKAGES).digest[:16]

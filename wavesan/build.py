"""Says which wavesan this is, and which tools it stands on."""

import hashlib
from functools import cache
from importlib import metadata
from pathlib import Path

_PACKAGES = ("wavesan_support", "quarantine", "cdna", "patcher", "engines", "wavesan")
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
    root = Path(__file__).parent.parent
    digest = hashlib.sha256()
    for path in sorted(path for package in _PACKAGES for path in (root / package).rglob("*.py")):
        digest.update(path.relative_to(root).as_posix().encode() + b"\0" + path.read_bytes())
    return digest.hexdigest()[:16]

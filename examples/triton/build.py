"""Compiles a Triton kernel for an AMD target with no GPU, and keeps the result on disk."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from filelock import FileLock

Argument = np.ndarray | np.int32 | np.float32

_TRITON_TYPES = {
    "float64": "fp64",
    "float32": "fp32",
    "float16": "fp16",
    "bfloat16": "bf16",
    "float8_e4m3fn": "fp8e4nv",
    "float8_e5m2": "fp8e5",
    "float8_e4m3fnuz": "fp8e4b8",
    "float8_e5m2fnuz": "fp8e5b16",
    "int32": "i32",
    "int8": "i8",
    "uint8": "u8",
}


def build(
    name: str,
    arguments: Mapping[str, Argument],
    constants: Mapping[str, object],
    target: str,
    options: Mapping[str, object],
    module: str = "examples.triton.kernels",
) -> Path:
    """The `.hsaco` of a kernel, with Triton's `.json` beside it as in Triton's own cache."""
    signature = {key: _specialize(value) for key, value in arguments.items()}
    spec = find_spec(module)  # importing it would import Triton
    assert spec is not None and spec.origin is not None, module
    source = Path(spec.origin).read_text()
    key = repr((source, metadata.version("triton"), name, signature, constants, target, options))
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "wavesan" / "triton"
    folder = cache / hashlib.sha256(key.encode()).hexdigest()[:20]
    path = folder / f"{name}.hsaco"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if not path.exists():
            _compile(path, module, signature, constants, target, options)
    return path


def _specialize(value: Argument) -> tuple[str, str]:
    """An argument's type and hints, as Triton's launcher derives them from its value."""
    kind = _TRITON_TYPES[value.dtype.name]
    if isinstance(value, np.ndarray):
        return f"*{kind}", "DS"  # aligned to 16 bytes, and smaller than 2 GiB
    return kind, "D" if kind == "i32" and value % 16 == 0 else ""


def _compile(
    path: Path,
    module: str,
    signature: Mapping[str, tuple[str, str]],
    constants: Mapping[str, object],
    target: str,
    options: Mapping[str, object],
) -> None:
    import triton  # noqa: PLC0415 (slow to load)
    from triton.backends.amd.compiler import HIPBackend  # noqa: PLC0415 (slow to load)
    from triton.backends.compiler import GPUTarget  # noqa: PLC0415 (slow to load)

    types = {key: kind for key, (kind, _) in signature.items()} | dict.fromkeys(constants, "constexpr")
    hints = {(index,): HIPBackend.parse_attr(hint) for index, (_, hint) in enumerate(signature.values())}
    values = {
        key: triton.language.dtype(_TRITON_TYPES[value.name].replace("i32", "int32"))
        if isinstance(value, np.dtype)
        else value
        for key, value in constants.items()
    }
    source = triton.compiler.ASTSource(getattr(import_module(module), path.stem), types, values, hints)
    compiled = triton.compile(
        source, target=GPUTarget("hip", target, 64), options={"enable_fp_fusion": True, **options}
    )
    path.with_suffix(".json").write_text(json.dumps(compiled.metadata._asdict(), default=vars))
    partial = path.with_suffix(".partial")
    partial.write_bytes(compiled.asm["hsaco"])
    partial.replace(path)

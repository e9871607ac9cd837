"""The Python API. A call describes a recipe, whose arguments may be NumPy arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from wavesan.errors import UsageError, about
from wavesan.execution import runner
from wavesan.launch import grammar
from wavesan.launch.elements import element_type
from wavesan.launch.grammar import Argument, BufferPointer, Raw, ScalarValue, Shared, Spec, StructValue, Value
from wavesan.recipe.files import Folder
from wavesan.recipe.job import RECORD_REPLAY, Job, prepare
from wavesan.recipe.model import Recipe
from wavesan.recipe.tomlfile import convert
from wavesan.report.model import Report, Verdict

__all__ = ["Report", "UsageError", "Verdict", "check", "check_recipe"]

File = str | PathLike[str]


def check(
    file: File,
    *,
    kernel: str | None = None,
    grid: int | Sequence[int] | None = None,
    block: int | Sequence[int] | None = None,
    lds: int | None = None,
    args: Sequence[object] = (),
    buffers: Mapping[str, object] | None = None,
    save: File | None = None,
    trace: File | None = None,
    **settings: Any,
) -> Report:
    """Checks one launch of a kernel in a code object, a container or a source file.

    Each of `args` is a NumPy array, which gets the kernel's writes; a NumPy scalar; an int or a float, as
    wide as the kernel's metadata says; None for a null pointer; bytes, or a dict by offset, for a struct;
    or a string in the notation of `--arg`. `settings` are keys of a recipe, such as `engine`, `schedules`
    and `defines`. Raises UsageError for wrong input; a race is a report with the verdict `fail`.
    """
    if trace is not None and not settings.get("engine"):
        settings["engine"] = RECORD_REPLAY
    settings = {"kernels": kernel, **settings}
    job = job_for(file, grid=grid, block=block, lds=lds, args=args, buffers=buffers, settings=settings)
    runner.require_launch(job)
    extras = runner.Extras(
        save=None if save is None else Path(save), trace=None if trace is None else Path(trace)
    )
    return runner.run(job, extras)


def check_recipe(file: File) -> Report:
    """Runs a recipe file, as `wavesan check FILE.toml` does."""
    job = runner.load_job(Path(file))
    with about(str(Path(file))):
        return runner.run(job)


def job_for(
    file: File,
    *,
    grid: int | Sequence[int] | None = None,
    block: int | Sequence[int] | None = None,
    lds: int | None = None,
    args: Sequence[object] = (),
    buffers: Mapping[str, object] | None = None,
    settings: Mapping[str, Any],
) -> Job:
    """The job that the arguments of `check` describe."""
    table = {"name": Path(file).name, "object": file, **settings}
    if grid is not None:
        table["launch"] = {"grid": grid, "block": block, "lds": lds}
    elif len(args) or block is not None:
        raise UsageError("A launch needs a grid.")
    with about(""):
        job = prepare(convert(_plain(table), Recipe), Folder())
        return replace(
            job,
            buffers={name: _spec(name, value) for name, value in (buffers or {}).items()},
            arguments=(tuple(_argument(value) for value in args),) if grid is not None else (),
        )


def _plain(value: Any) -> Any:
    """As TOML would have it."""
    match value:
        case Mapping():
            return {key: _plain(item) for key, item in value.items() if item is not None}
        case list() | tuple():
            return [_plain(item) for item in value]
        case np.generic() | np.ndarray():
            return value.tolist()
        case PathLike():
            return str(Path(value))
    return value


def _spec(name: str, value: object) -> Spec:
    spec = grammar.parse_spec(name, value, Folder()) if isinstance(value, str) else _value(value)
    if isinstance(spec, ScalarValue | BufferPointer):
        raise UsageError(f"The buffer {name} must be an array, bytes, a dict or a string.")
    return spec


def _argument(value: object, offset: int | None = None) -> Argument:
    if isinstance(value, str):
        parsed = grammar.parse_argument(value, Folder())
        return parsed if offset is None else replace(parsed, offset=offset)
    text = (
        repr(value) if isinstance(value, int | float | np.generic | None) else f"the {type(value).__name__}"
    )
    return Argument(_value(value), offset, text)


def _value(value: object) -> Value:
    match value:
        case None:
            return BufferPointer(None)
        case np.ndarray() if not value.dtype.hasobject and value.dtype.isnative:
            return Shared(value)
        case bytes():
            return Raw(value)
        case np.void():
            return Raw(value.tobytes())
        case np.generic():
            number: Any = value.item()
            return ScalarValue(element_type(value.dtype.name), number)
        case int() | float():
            return ScalarValue(None, value)
        case Mapping() if all(isinstance(offset, int) and offset >= 0 for offset in value):
            return StructValue(tuple(_argument(field, offset) for offset, field in value.items()))
    raise UsageError(
        f"A {type(value).__name__} like this cannot be an argument; give a NumPy array of numbers."
    )

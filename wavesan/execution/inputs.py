"""Finds and hashes every file that a job reads."""

import hashlib
import os
import re
from collections.abc import Hashable, Iterator
from contextlib import suppress
from pathlib import Path

from cdna import toolchain
from wavesan.errors import MissingInput
from wavesan.execution.input_file import build_settings, is_source
from wavesan.launch import grammar, triton_cache
from wavesan.recipe.files import read_bytes
from wavesan.recipe.job import Job

_INCLUDE = re.compile(rb'^\s*(?:#\s*include|\.include|\.incbin)\s*["<]([^">\n]+)[">]', re.MULTILINE)


class Hasher:
    """Reads each file once, however many cells share it."""

    def __init__(self) -> None:
        self._hashes: dict[Path, str] = {}
        self._builds: dict[Hashable, tuple[list[Path], list[Path]]] = {}

    def inputs(self, job: Job) -> dict[Path, str]:
        """By absolute path."""
        files = (*files_of(job), *self._read_by_compiler(job)[0])
        return {Path(os.path.abspath(path)): self._hash(path) for path in files}  # noqa: PTH100

    def machine_inputs(self, job: Job) -> list[str]:
        """The hashes of what the job takes from the machine: a program from PATH, or ROCm's headers."""
        program = job.program if job.recipe.command else None
        files = [program] if program and os.access(program, os.R_OK) else self._read_by_compiler(job)[1]
        return list(map(self._hash, files))

    def _read_by_compiler(self, job: Job) -> tuple[list[Path], list[Path]]:
        """The user's files and ROCm's. Only the compiler knows where macros and CPATH lead an include."""
        if job.recipe.command or not is_source(job.file):
            return [], []
        build = job.file, job.folder, job.target, job.recipe.defines, job.recipe.include
        if build not in self._builds:
            own, installed = self._builds[build] = [], []
            with suppress(toolchain.ToolchainError):  # the cell will say so
                settings = build_settings(job)
                rocm = settings["toolchain"].rocm
                for path in sorted(toolchain.inputs(job.file, **settings)):
                    (installed if rocm and path.resolve().is_relative_to(rocm.resolve()) else own).append(
                        path
                    )
        return self._builds[build]

    def _hash(self, path: Path) -> str:
        if path not in self._hashes:
            read_bytes(path, 0)
            self._hashes[path] = sha256_of(path)
        return self._hashes[path]


def files_of(job: Job) -> Iterator[Path]:
    recipe, folder = job.recipe, job.folder
    if recipe.command:
        # A program from PATH belongs to the machine, like its libraries.
        named = recipe.command if "/" in recipe.command[0] else recipe.command[1:]
        words = (word.rpartition("=")[2].removeprefix("@") for word in named)
        yield from (folder.path(word) for word in words if os.path.isfile(folder.path(word)))  # noqa: PTH113
    elif is_source(job.file):
        yield from _with_headers(job.file, tuple(map(folder.path, recipe.include)))
    else:
        yield job.file
        yield from filter(Path.is_file, [triton_cache.sidecar(job.file)])
    if recipe.suppressions:
        yield folder.path(recipe.suppressions)
    for value in job.values():
        if isinstance(value, grammar.LoadedBuffer | grammar.Raw) and value.path:
            yield value.path
    for name in recipe.inputs:
        yield from _within(folder.path(name))


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _with_headers(source: Path, folders: tuple[Path, ...]) -> list[Path]:
    """Follows every include that names a file, whatever `#if` is around it."""
    found = {source.resolve(): source}
    pending = [source]
    while pending:
        file = pending.pop()
        for name in _INCLUDE.findall(read_bytes(file)):
            for path in (folder / os.fsdecode(name) for folder in (file.parent, source.parent, *folders)):
                if os.path.isfile(path) and path.resolve() not in found:  # noqa: PTH113 (Path raises on long names)
                    found[path.resolve()] = path
                    pending.append(path)
    return list(found.values())


def _within(path: Path) -> list[Path]:
    if not path.exists():
        raise MissingInput(f"There is no input {path}.")
    if not path.is_dir():
        return [path]
    return sorted(each for each in path.rglob("*") if each.is_file() and "__pycache__" not in each.parts)

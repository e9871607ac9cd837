"""The one description of what to check. Recipe files, flags and the Python API all spell this."""

from enum import StrEnum
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from engines.findings import FindingKind
from wavesan.report.model import Policy, Verdict

VERSION = 1

Count = Annotated[int, Meta(ge=1, le=2**32 - 1)]
Size = Annotated[int, Meta(ge=0, le=2**32 - 1)]
Seed = Annotated[int, Meta(ge=0, le=2**62)]
Seconds = Annotated[float, Meta(gt=0, le=1e8)]
Tolerance = Annotated[float, Meta(ge=0)]
Dimensions = Annotated[tuple[Count, ...], Meta(min_length=1, max_length=3)]


class DeviceName(StrEnum):
    EMULATOR = "emulator"
    HIP = "hip"


class TomlTable(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """A table of a TOML file."""


class LaunchSpec(TomlTable, frozen=True, kw_only=True):
    """One dispatch. Launches run in order, on one stream, over the same buffers."""

    kernel: Annotated[str | None, Meta(description="A glob over mangled or demangled names.")] = None
    grid: Annotated[Dimensions, Meta(description="In workgroups.")]
    block: Annotated[Dimensions | None, Meta(description="In work-items.")] = None
    lds: Annotated[Size | None, Meta(description="Dynamic LDS, in bytes.")] = None
    args: Annotated[tuple[str, ...], Meta(description="One ARG for each explicit argument.")] = ()


class Output(TomlTable, frozen=True, kw_only=True):
    """What a buffer must hold after the last launch."""

    buffer: str
    equals: Annotated[str, Meta(description="A buffer in ARG notation, such as @expected.npy.")]
    rtol: Tolerance = 0.0
    atol: Tolerance = 0.0


class Expect(TomlTable, frozen=True, kw_only=True):
    """What the run must show."""

    verdict: Verdict | None = None
    findings: Annotated[tuple[FindingKind, ...], Meta(description="Kinds that must each be found.")] = ()
    dispatches: Annotated[
        Size | dict[str, Size] | None,
        Meta(description="How often the intended kernels must run: in all, or for each glob."),
    ] = None
    outputs: tuple[Output, ...] = ()


class Recipe(TomlTable, frozen=True, kw_only=True):
    """What wavesan checks, and how. Give one of object, source and command."""

    version: Annotated[int, Meta(ge=1, le=VERSION)] = VERSION
    name: Annotated[str, Meta(description="By default, the file's name without .toml.")] = ""
    description: str = ""
    note: Annotated[str, Meta(description="Shown in the report.")] = ""
    setup: Annotated[str, Meta(description="Makes the input files. Never run; quoted if one is missing.")] = (
        ""
    )

    object: Annotated[str | None, Meta(description="A code object, or a file that holds some.")] = None
    source: Annotated[str | None, Meta(description="HIP or assembly, compiled first.")] = None
    command: Annotated[tuple[str, ...], Meta(description="A program and its arguments.")] = ()
    object_hash: Annotated[str | None, Meta(description="Picks one object of a container.")] = None
    target: Annotated[str | None, Meta(description="gfx950 unless the object says otherwise.")] = None
    defines: Annotated[tuple[str, ...], Meta(description="Macros for the source: NAME or NAME=VALUE.")] = ()
    include: Annotated[tuple[str, ...], Meta(description="Header folders for the source.")] = ()
    env: Annotated[dict[str, str], Meta(description="Variables for the command.")] = {}
    gpus: Annotated[int, Meta(ge=1, le=64, description="How many the emulator shows a command.")] = 2
    halt_on_first: Annotated[bool, Meta(description="Stops a command at its first error.")] = False
    leaks: Annotated[bool, Meta(description="Warns of memory that a command never frees.")] = False
    inputs: Annotated[tuple[str, ...], Meta(description="More files or folders for a matrix to pin.")] = ()

    engine: Annotated[str | None, Meta(description="exact on the emulator, record-replay on a GPU.")] = None
    device: DeviceName = DeviceName.EMULATOR
    policy: Policy = Policy.STRICT
    suppressions: str | None = None
    timeout: Seconds | None = None

    seed: Annotated[Seed, Meta(description="Seeds the data.")] = 0
    schedule: Annotated[Seed, Meta(description="Seeds the order of waves.")] = 0
    schedules: Annotated[Count, Meta(description="How many schedules to try.")] = 1
    hostile: Annotated[bool, Meta(description="Loads land as late as their waits allow.")] = False
    delay: Annotated[str | None, Meta(description="KERNEL@ADDRESS: waves wait there for the others.")] = None
    late: Annotated[str | None, Meta(description="KERNEL@ADDRESS: this LDS access comes late.")] = None
    stale: Annotated[str | None, Meta(description="KERNEL@ADDRESS: this load gets the oldest value.")] = None
    winner: Annotated[str | None, Meta(description="KERNEL@ADDRESS: another lane wins this store.")] = None
    witness: Annotated[bool, Meta(description="Searches for a schedule that changes the output.")] = False
    threads: Annotated[int, Meta(ge=1, le=1024)] = 1
    workgroups: Annotated[Count | None, Meta(description="Runs only this many of each grid.")] = None

    kernels: Annotated[tuple[str, ...], Meta(description="The intended kernels, as globs.")] = ()
    buffers: Annotated[dict[str, str], Meta(description="Buffers in SPEC notation, by name.")] = {}
    launch: Annotated[tuple[LaunchSpec, ...], Meta(description="With none, the object is only loaded.")] = ()
    expect: Expect = Expect()


def recipe_schema() -> dict[str, Any]:
    """The JSON Schema that is published as recipe.schema.json."""
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(Recipe)}


if __name__ == "__main__":
    print(msgspec.json.format(msgspec.json.encode(recipe_schema())).decode())

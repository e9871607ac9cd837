"""The campaign file, and the workloads that it names."""

from __future__ import annotations

import glob
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

from msgspec import Meta, structs

from cdna.toolchain import ToolchainError
from fuzz.corpus.cases import TRUTH, CaseVariant, load_cases
from fuzz.faults.catalogue import InjectedFault
from patcher.outcome import Outcome
from wavesan.errors import UsageError, about
from wavesan.execution.input_file import InputFile
from wavesan.launch import triton_cache
from wavesan.launch.steps import bind
from wavesan.recipe.files import Folder, read_bytes, write_whole
from wavesan.recipe.job import EXACT, RECORD_REPLAY, engine_name, load_recipe, offering_setup, prepare
from wavesan.recipe.model import Count, DeviceName, Recipe, Seconds, Seed, TomlTable
from wavesan.recipe.tomlfile import convert, load_toml
from wavesan.report.model import Verdict

VERSION = 1


class Campaign(TomlTable, frozen=True, kw_only=True):
    version: Annotated[int, Meta(ge=1, le=VERSION)] = VERSION
    setup: str = ""  # makes the recipes; never run, and quoted if they are missing
    recipes: tuple[str, ...] = ()  # globs, from the file's folder
    cases: tuple[str, ...] = ()  # globs over the names of the corpus's correct kernels
    engines: Annotated[tuple[str, ...], Meta(min_length=1)] = (EXACT, RECORD_REPLAY)
    must_detect: tuple[str, ...] = (EXACT, RECORD_REPLAY)  # a race that one of these misses fails the run
    faults: tuple[InjectedFault, ...] = ()  # none means all
    sample: Count | None = None  # the most mutants of one fault in one workload
    samples: dict[str, Count] = {}  # noqa: RUF012 (msgspec copies it); in its place, by globs over workloads
    seed: Seed = 0  # of the sample and of the schedules
    schedules: Count = 1  # for each engine
    judge_schedules: Count = 4
    timeout: Seconds = 120

    def sample_of(self, workload: str) -> int | None:
        return next((size for each, size in self.samples.items() if fnmatchcase(workload, each)), self.sample)


@dataclass(frozen=True)
class Workload:
    name: str
    recipe: Recipe  # but for its object
    folder: Path  # where the recipe's other file names lead
    data: bytes  # the one code object that it launches
    sidecar: bytes | None = None  # Triton's description of the launch

    def install(self, path: Path, data: bytes) -> Recipe:
        """Writes the object or a mutant of it, and gives the recipe that runs that."""
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, data)
        if self.sidecar is not None:
            write_whole(triton_cache.sidecar(path), self.sidecar)
        return self.recipe_for(path)

    def recipe_for(self, path: Path) -> Recipe:
        return structs.replace(self.recipe, object=str(path.absolute()))


def load_campaign(path: Path) -> Campaign:
    campaign = load_toml(path, Campaign, VERSION)
    with about(str(path)):
        engines, demanded = (
            tuple(dict.fromkeys(map(engine_name, each))) for each in (campaign.engines, campaign.must_detect)
        )
    return structs.replace(campaign, engines=engines, must_detect=demanded)


def load_workloads(campaign: Campaign, path: Path) -> list[Workload]:
    workloads = [*map(_from_recipe, _recipe_files(campaign, path)), *map(_from_case, _cases(campaign))]
    names = [workload.name for workload in workloads]
    if not names:
        raise UsageError(f"{path} names no workload; give it recipes or cases.")
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise UsageError(f"Two workloads are named {twice}; give one of the recipes another name.")
    for pattern in campaign.samples:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise UsageError(f"No workload matches {pattern!r} of `samples`.")
    return workloads


def _recipe_files(campaign: Campaign, path: Path) -> Iterator[Path]:
    seen = {path.resolve()}
    for pattern in campaign.recipes:
        found = sorted(glob.glob(pattern, root_dir=path.parent, recursive=True))  # noqa: PTH207 (it may be absolute)
        if not found:
            remedy = f"; make them with `{campaign.setup}`" if campaign.setup else ""
            raise UsageError(f"No recipe matches {pattern!r}{remedy}.")
        for file in (path.parent / name for name in found):
            if file.resolve() not in seen:
                seen.add(file.resolve())
                yield file


def _cases(campaign: Campaign) -> list[CaseVariant]:
    correct = [each for each in load_cases() if _is_correct(each)] if campaign.cases else []
    for pattern in campaign.cases:
        if not any(fnmatchcase(each.name, pattern) for each in correct):
            raise UsageError(f"No correct kernel of the corpus matches {pattern!r}.")
    return [each for each in correct if any(fnmatchcase(each.name, pattern) for pattern in campaign.cases)]


def _is_correct(variant: CaseVariant) -> bool:
    """It passes under every engine, with no exception stated."""
    plain = not variant.bug and variant.outcome == Outcome.MODIFIED and list(variant.answers) == [TRUTH]
    return plain and all(
        each.verdict is Verdict.PASS and not each.patterns for each in variant.answers[TRUTH]
    )


def _from_case(variant: CaseVariant) -> Workload:
    try:
        return Workload(
            variant.name, convert(dict(variant.recipe), Recipe), variant.path.parent, variant.build()
        )
    except ToolchainError as error:
        raise UsageError(str(error)) from error


def _from_recipe(path: Path) -> Workload:
    recipe = load_recipe(path)
    with about(str(path)), offering_setup(recipe):
        if not recipe.launch:
            raise UsageError(
                "A workload needs a [[launch]], since its mutants are classified by running them."
            )
        job = prepare(recipe, Folder(path.parent))
        objects = {step.source for step in bind(job, InputFile(job))}
        loaded = objects.pop()
        if objects or loaded.manifest is not None:
            raise UsageError("A workload must launch the kernels of one unpatched code object.")
    sidecar = triton_cache.sidecar(job.file)
    bare = structs.replace(
        recipe, source=None, object_hash=None, defines=(), include=(), device=DeviceName.EMULATOR
    )
    return Workload(
        recipe.name,
        bare,
        path.parent.absolute(),
        loaded.code.data,
        read_bytes(sidecar) if sidecar.is_file() else None,
    )

"""How many injected faults `wavesan fix` repairs and `--witness` shows, and whether aiter can be made clean.

`python -m benchmarks.repair mutants N [SKIP]` takes N of the shuffled mutants of the held-out workloads,
which `python -m examples.campaign` makes, after skipping some. `python -m benchmarks.repair aiter N [SKIP]`
takes N of the gfx950 objects.
"""

import io
import random
import shlex
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np
from msgspec import structs

from benchmarks import vendor
from cdna.codeobject import CodeObject
from cdna.device import STEERING
from engines.findings import FindingKind, Witness
from fuzz.campaign.spec import Workload, load_campaign, load_workloads
from fuzz.faults.catalogue import InjectedFault
from fuzz.faults.mutants import Mutant, find_mutants, inject
from wavesan.execution import runner
from wavesan.recipe.files import Folder
from wavesan.recipe.job import prepare
from wavesan.recipe.model import Expect, Recipe
from wavesan.repair.run import fix
from wavesan.report.model import Report
from wavesan_support.commandline import print_table

_CAMPAIGN = Path(__file__).parents[1] / "examples/campaign/held_out.toml"
_REMOVALS = (
    *(InjectedFault.BARRIER_DROPPED, InjectedFault.WAIT_DROPPED),
    *(InjectedFault.RELEASE_DROPPED, InjectedFault.ACQUIRE_DROPPED),
    *(InjectedFault.VMCNT_OFF_BY_ONE, InjectedFault.LGKMCNT_OFF_BY_ONE, InjectedFault.SCOPE_NARROWED),
)
_OF_ONE_FAULT = 3  # in one workload
_COLUMNS = ("flagged", "repaired", "same output", "racy", "witnessed", "replayed")


def _sample(workload: Workload) -> Iterator[Mutant]:
    kernels = [launch.kernel for launch in workload.recipe.launch if launch.kernel]
    mutants = find_mutants(CodeObject(workload.data), kernels or workload.recipe.kernels).mutants
    for fault in InjectedFault:
        own = [each for each in mutants if each.fault is fault]
        yield from random.Random(f"{workload.name} {fault}").sample(own, min(_OF_ONE_FAULT, len(own)))


def _check(workload: Workload, recipe: Recipe, folder: Path) -> tuple[Report, dict[str, bytes]]:
    with tempfile.TemporaryDirectory(dir=folder) as saved:
        report = runner.run(prepare(recipe, Folder(workload.folder)), runner.Extras(save=Path(saved)))
        return report, {file.stem: file.read_bytes() for file in Path(saved).iterdir()}


def _install(workload: Workload, path: Path, data: bytes) -> Recipe:
    return structs.replace(workload.install(path, data), expect=Expect(), timeout=60)


def _holds(saved: dict[str, bytes], witness: Witness, value: float | str) -> bool:
    element = np.load(io.BytesIO(saved[witness.buffer])).flat[witness.index]
    if element.dtype == np.uint16 and not isinstance(value, int):  # saved as its bits
        element = element.view(ml_dtypes.bfloat16)
    return bool(np.array_equal(float(element), float(value), equal_nan=True))


def _witnessed(workload: Workload, recipe: Recipe, folder: Path) -> Iterator[str]:
    """Only a race's own witness counts, and a replay must give both of its values."""
    report, _ = _check(workload, structs.replace(recipe, witness=True, schedules=2), folder)
    races = (finding for finding in report.errors if finding.kind is FindingKind.RACE)
    if witness := next((race.witness for race in races if race.witness), None):
        yield "witnessed"
        words = shlex.split(witness.reproduce)
        sites = {key: words[words.index(f"--{key}") + 1] for key in STEERING if f"--{key}" in words}
        again = structs.replace(recipe, schedule=int(words[1]), hostile="--hostile" in words, **sites)
        runs = (_check(workload, each, folder)[1] for each in (recipe, again))
        if all(_holds(saved, witness, value) for saved, value in zip(runs, witness.values, strict=True)):
            yield "replayed"


def _score(workload: Workload, mutant: Mutant, right: list[dict[str, bytes]], folder: Path) -> Iterator[str]:
    data = inject(CodeObject(workload.data), mutant).data
    if data is None:
        return
    recipe = _install(workload, folder / "mutant.hsaco", data)
    report, _ = _check(workload, structs.replace(recipe, schedules=2), folder)
    if any(finding.kind is FindingKind.RACE for finding in report.errors):
        yield "racy"
        yield from _witnessed(workload, recipe, folder)
    if not report.errors or mutant.fault not in _REMOVALS:
        return
    yield "flagged"
    out = folder / "fixed.hsaco"
    if not fix(prepare(recipe, Folder(workload.folder)), out).verdict.exit_code:
        yield "repaired"
        _, output = _check(workload, _install(workload, out, out.read_bytes()), folder)
        steady = [name for name in output if all(each[name] == right[0][name] for each in right)]
        if all(output[name] == right[0][name] for name in steady):
            yield "same output"


def _mutants(folder: Path, size: int, skipped: int = 0) -> None:
    workloads = {each.name: each for each in load_workloads(load_campaign(_CAMPAIGN), _CAMPAIGN)}

    @cache
    def outputs(name: str) -> list[dict[str, bytes]]:
        """Of the original under several schedules; empty if it has findings of its own."""
        control = _install(workloads[name], folder / "control.hsaco", workloads[name].data)
        runs = [_check(workloads[name], structs.replace(control, schedule=n), folder) for n in range(3)]
        return [] if any(report.errors for report, _ in runs) else [output for _, output in runs]

    mutants = [(name, mutant) for name, workload in workloads.items() for mutant in _sample(workload)]
    random.Random(0).shuffle(mutants)
    counts: Counter[tuple[str, str]] = Counter()
    for name, mutant in mutants[skipped : skipped + size]:
        marks = list(_score(workloads[name], mutant, outputs(name), folder)) if outputs(name) else []
        counts.update((row, mark) for mark in marks for row in (mutant.fault, "all"))
        print(name, mutant.id, *marks, sep=", ", flush=True)
    rows = [row for row in (*InjectedFault, "all") if any(counts[row, mark] for mark in _COLUMNS)]
    print_table([("fault", *_COLUMNS), *((row, *(counts[row, mark] for mark in _COLUMNS)) for row in rows)])


def _aiter(folder: Path, size: int, skipped: int = 0) -> None:
    objects = vendor.objects("aiter")
    objects = random.Random(0).sample(objects, len(objects))[skipped : skipped + size]
    counts: Counter[str] = Counter()
    for each in objects:
        job = prepare(Recipe(object=str(each.path), engine="waitcheck"), Folder())
        result = fix(job, folder / "fixed.hsaco")
        counts.update({result.verdict: 1, "repaired": bool(result.repairs)})
        for repair in result.repairs:
            counts.update({repair.kind: 1, "added instructions": repair.cost})
        if result.unrepaired or result.verdict.exit_code:
            print(each.name, result.reason, flush=True)
    print_table([("of", size), *sorted(counts.items())])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        parts: dict[str, Callable[..., None]] = {"mutants": _mutants, "aiter": _aiter}
        parts[sys.argv[1]](Path(scratch), *map(int, sys.argv[2:]))

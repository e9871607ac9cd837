"""Carries out a campaign: pins it, classifies the mutants, runs the engines, and writes the results."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import msgspec
from msgspec import structs

from fuzz.campaign.oracle import Truth, schedules
from fuzz.campaign.scores import Score, Scored, is_shown, score_control, score_mutant, tables
from fuzz.campaign.spec import VERSION, Campaign, Workload, load_campaign, load_workloads
from fuzz.campaign.trials import CONTROL, PreparedWorkload, Trial
from wavesan.build import build_id
from wavesan.errors import UsageError, about
from wavesan.execution.inputs import Hasher
from wavesan.matrix import Budget, Cell, LocalPool, ResultStore, write_evidence
from wavesan.matrix.evidence import discard_evidence
from wavesan.matrix.schedule import plan, run_tasks
from wavesan.recipe.files import Folder, write_whole
from wavesan.recipe.job import prepare
from wavesan.recipe.model import Expect
from wavesan.report.model import AcceptanceTable, Report, merged

PIN, RESULTS = "campaign.sha256", "campaign.json"

Progress = Callable[[str, int, int], None]


class Entry(Trial, frozen=True, kw_only=True):
    scores: dict[str, Score]


class Results(msgspec.Struct, frozen=True, kw_only=True):
    version: int = VERSION
    hash: str
    build: str
    problems: tuple[str, ...]
    tables: tuple[AcceptanceTable, ...]
    controls: dict[str, dict[str, Score]]  # by engine, and then by workload
    mutants: tuple[Entry, ...]


def run_campaign(
    path: Path, out: Path, jobs: int | None = None, progress: Progress = lambda *_: None
) -> Results:
    """The same `out` resumes. Raises UsageError."""
    campaign = load_campaign(path)
    workloads = load_workloads(campaign, path)
    store = ResultStore(out)
    with store.claimed(), closing(LocalPool(jobs)) as pool:
        digest = _pin(campaign, workloads, store.root)
        discard_evidence(store.root)
        (store.root / RESULTS).unlink(missing_ok=True)
        prepared, trials = _classify(
            campaign, workloads, store.root / "mutants" / build_id()[:12], jobs, progress
        )
        shown = [(name, CONTROL, 0) for name in prepared]
        shown += [(each.workload, each.id, each.schedule) for each in trials if is_shown(each)]
        cells = [
            _cell(prepared[name], which, engine, first)
            for name, which, first in shown
            for engine in campaign.engines
        ]
        done = iter(range(1, len(cells) + 1))
        tasks = plan(cells, Budget(campaign.timeout))
        reports = run_tasks(tasks, store, pool, lambda *_: progress("checking", next(done), len(cells)))
        results = _conclude(campaign, digest, prepared, trials, {report.name: report for report in reports})
        write_evidence(merged(reports, results.problems, results.tables), store.root)
        write_whole(store.root / RESULTS, msgspec.json.format(msgspec.json.encode(results)))
    return results


def _pin(campaign: Campaign, workloads: Sequence[Workload], out: Path) -> str:
    """Hashes the rules, the seeds and every input before anything runs, so none can follow the results."""
    hasher = Hasher()
    parts: list[object] = [campaign]
    for workload in workloads:
        # An empty file stands in for the object, which is hashed from memory.
        recipe = workload.recipe_for(Path(os.devnull))
        with about(workload.name):
            inputs = hasher.inputs(prepare(recipe, Folder(workload.folder)))
        parts.append((workload.name, workload.recipe, workload.data, workload.sidecar, list(inputs.values())))
    digest = hashlib.sha256(msgspec.json.encode(parts)).hexdigest()
    pin = out / PIN
    if pin.exists() and pin.read_bytes().strip() != digest.encode():
        raise UsageError(f"{out} holds another campaign, or this one before it changed; give a new --out.")
    write_whole(pin, f"{digest}\n".encode())
    return digest


def _classify(
    campaign: Campaign, workloads: Sequence[Workload], folder: Path, jobs: int | None, progress: Progress
) -> tuple[dict[str, PreparedWorkload], list[Trial]]:
    threads = ThreadPoolExecutor(jobs or len(os.sched_getaffinity(0)))
    try:
        prepared = list(
            threads.map(
                lambda each: PreparedWorkload.set_up(campaign, each, folder / _folder(each)), workloads
            )
        )
        futures = [threads.submit(ready.trial, mutant) for ready in prepared for mutant in ready.mutants()]
        trials = []
        for future in futures:
            trials.append(future.result())
            progress("classifying", len(trials), len(futures))
    finally:
        threads.shutdown(cancel_futures=True)
    return {ready.workload.name: ready for ready in prepared}, trials


def _folder(workload: Workload) -> str:
    """A name may hold anything, so a hash keeps those apart that look alike here."""
    plain = re.sub(r"[^\w-]", "_", workload.name)[:60]
    return f"{plain}-{hashlib.sha256(workload.name.encode()).hexdigest()[:8]}"


def _cell(ready: PreparedWorkload, which: str, engine: str, first: int) -> Cell:
    """An engine starts with the schedule under which the oracle saw the race."""
    campaign = ready.campaign
    schedule = schedules(campaign.seed, first + 1)[first]
    recipe = structs.replace(
        ready.recipe(which),
        engine=engine,
        expect=Expect(),
        suppressions=None,  # a baseline would hide the mutants at its instructions too
        schedule=schedule.seed,
        hostile=schedule.hostile,
        schedules=campaign.schedules,
        threads=1,
        workgroups=None,
    )
    return Cell(f"{ready.workload.name}/{which}/{engine}", recipe, ready.workload.folder, informational=True)


def _conclude(
    campaign: Campaign,
    digest: str,
    prepared: dict[str, PreparedWorkload],
    trials: list[Trial],
    reports: dict[str, Report],
) -> Results:
    controls = {
        engine: {
            name: score_control(reports[f"{name}/{CONTROL}/{engine}"], ready.control)
            for name, ready in prepared.items()
        }
        for engine in campaign.engines
    }
    scored: list[Scored] = []
    for trial in trials:
        scores = {}
        for engine in campaign.engines if is_shown(trial) else ():
            mutated, unmutated = (
                reports[f"{trial.workload}/{which}/{engine}"] for which in (trial.id, CONTROL)
            )
            scores[engine] = score_mutant(trial.truth, mutated, unmutated, prepared[trial.workload].control)
        scored.append((trial, scores))
    by_engine = {
        engine: [(prepared[name].control, score) for name, score in each.items()]
        for engine, each in controls.items()
    }
    return Results(
        hash=digest,
        build=build_id(),
        problems=tuple(_problems(campaign, controls, scored)),
        tables=tuple(tables(scored, by_engine)),
        controls=controls,
        mutants=tuple(Entry(**structs.asdict(trial), scores=dict(scores)) for trial, scores in scored),
    )


def _problems(
    campaign: Campaign, controls: dict[str, dict[str, Score]], scored: list[Scored]
) -> Iterator[str]:
    if not any(trial.truth in (Truth.RACE, Truth.OUTPUT) for trial, _ in scored):
        yield "No mutant was real, so the campaign shows nothing."
    for engine, scores in controls.items():
        for name, score in scores.items():
            if score is Score.FALSE_ALARM:
                yield f"{engine} reports an error in the control of {name}, where the oracle finds none."
            elif score is Score.UNSUPPORTED and engine in campaign.must_detect:
                yield f"{engine} gives no verdict on the control of {name}."
    for trial, by_engine in scored:
        for engine, score in by_engine.items():
            where = f"{trial.workload}/{trial.id}"
            if score is Score.FALSE_ALARM:
                yield f"{engine} reports an error in {where}, which is equivalent to its original."
            elif trial.truth is Truth.RACE and score is not Score.DETECTED and engine in campaign.must_detect:
                yield f"{engine} does not find the {trial.reason} of {where}."

"""Runs cases against engines in warm, bounded workers, and replays what the fuzzers have found."""

from __future__ import annotations

import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from cdna.codeobject import DEFAULT_TARGET
from cdna.hip.presence import require_gpu
from cdna.toolchain import ToolchainError
from engines.engine import engine_names
from fuzz.corpus.cases import GPU, PATCHER, TRUTH, CaseVariant
from fuzz.corpus.expectations import right_answers, safe_on_hardware
from fuzz.corpus.trials import FUZZ, NO_FAILURE, Conditions, CorpusResult, expectation, trial
from fuzz.triage import HANDLER_NAME
from quarantine import triage
from quarantine.entry import EntryState
from quarantine.store import QuarantineStore
from wavesan.recipe.job import EXACT
from wavesan.recipe.model import DeviceName
from wavesan_support import bounded
from wavesan_support.limits import GIB

# Enough for a first run, which compiles the emulator, on a busy machine.
_SECONDS, _SECONDS_EACH_SCHEDULE = 240, 15
_QUARANTINE = "WAVESAN_QUARANTINE"


def usable_engines(device: DeviceName) -> list[str]:
    """Those that can work on the device, `exact` first. One that fails to import differs on every case."""
    names = sorted(engine_names(), key=lambda name: name != EXACT)
    return [name for name in names if name != EXACT or device is DeviceName.EMULATOR]


def run_cases(
    variants: Sequence[CaseVariant],
    engines: Sequence[str],
    conditions: Conditions,
    jobs: int = 1,
    progress: Callable[[int, int], None] | None = None,
) -> list[CorpusResult]:
    """`engines` may include PATCHER. A limit or a crash is a cell that differs, like any other."""
    interrupted = threading.Event()

    gpu = None if conditions.device is DeviceName.EMULATOR else require_gpu()

    def row(variant: CaseVariant) -> list[CorpusResult]:
        if conditions.schedules < Conditions.schedules:
            variant = replace(variant, found_by=())
        runnable = for_gpu(variant, gpu) if gpu else variant
        asked = _asked(variant, engines, runnable is not None)
        return [
            _bounded(variant if who in (PATCHER, FUZZ) else runnable or variant, who, conditions, interrupted)
            for who in asked
            if not interrupted.is_set()
        ]

    cells: list[CorpusResult] = []
    with _own_quarantine(), ThreadPoolExecutor(jobs) as pool:
        try:
            for done, each in enumerate(pool.map(row, variants), 1):
                cells += each
                if progress:
                    progress(done, len(variants))
        finally:
            interrupted.set()
    return cells


def replay_findings(store: QuarantineStore) -> Iterator[CorpusResult]:
    """Each that still fails is a difference, unless it was resolved as expected or as a duplicate."""
    for entry in store.entries():
        due = entry.handler == HANDLER_NAME and entry.state in (EntryState.OPEN, EntryState.FIXED)
        if due and entry.sample.input is not None:
            failure = triage.replay(store, entry).failure
            got, detail = (failure.outcome, failure.reason) if failure else (NO_FAILURE, "")
            yield CorpusResult(f"quarantine:{entry.id}", FUZZ, failure is None, NO_FAILURE, got, detail)


def for_gpu(variant: CaseVariant, target: str) -> CaseVariant | None:
    """The variant as a GPU runs it. None if it is unsafe there, or is written for another target."""
    if (
        FUZZ in variant.settings
        or not safe_on_hardware(variant)
        or variant.settings.get("target", target) != target
    ):
        return None
    # Only the emulator repeats the schedules in which the engines that rely on chance find their races.
    variant = replace(variant, settings={**variant.settings, "target": target}, found_by=())
    if GPU in variant.answers:
        variant = replace(variant, answers={**variant.answers, TRUTH: variant.answers[GPU]})
    try:
        variant.build()
    except ToolchainError:
        return variant if target == DEFAULT_TARGET else None
    return variant


def _asked(variant: CaseVariant, engines: Sequence[str], runnable: bool) -> list[str]:
    if FUZZ in variant.settings:
        return [FUZZ]
    return [who for who in engines if who == PATCHER or (runnable and right_answers(variant, who))]


def _bounded(
    variant: CaseVariant, who: str, conditions: Conditions, interrupted: threading.Event
) -> CorpusResult:
    limits = bounded.Limits(_SECONDS + _SECONDS_EACH_SCHEDULE * conditions.schedules, 4 * GIB)
    run = bounded.call(partial(trial, variant, who, conditions), limits, stop=interrupted.is_set)
    aborted = CorpusResult(
        variant.name, who, False, expectation(variant, who), "aborted", f"It {run.reason}."
    )
    return run.value or aborted


@contextmanager
def _own_quarantine() -> Iterator[None]:
    """Some cases are meant to be refused, and they are nothing for the user to triage."""
    before = os.environ.get(_QUARANTINE)
    with tempfile.TemporaryDirectory(prefix="wavesan-") as folder:
        os.environ[_QUARANTINE] = folder
        try:
            yield
        finally:
            if before is None:
                del os.environ[_QUARANTINE]
            else:
                os.environ[_QUARANTINE] = before

"""One fuzzing run: bounded atheris processes over a corpus that persists, and findings to the quarantine."""

from __future__ import annotations

import hashlib
import math
import os
import pickle
import re
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from fuzz.targets import loop
from fuzz.targets.target import TargetResult, load_target
from fuzz.triage import CHECK_SECONDS, HANDLER_NAME, check_case_bounded
from quarantine import triage
from quarantine.entry import EntryState, Failure, FailureCase, QuarantineEntry, entry_id
from quarantine.store import QuarantineStore
from wavesan_support.bounded import BoundedRun, Limits, Progress, run_command
from wavesan_support.commandline import ToolError
from wavesan_support.files import write_atomically
from wavesan_support.limits import GIB

_LIBFUZZER = {
    "max_len": 1 << 16,
    "len_control": 0,
    "timeout": 10**6,  # never: the session watches for stalls itself
    "rss_limit_mb": 0,  # the runner watches memory
    "mutate_depth": 3,  # longer chains of mutations seldom get far
    "cross_over": 0,
    "reload": 0,
    "detect_leaks": 0,  # it would run inputs twice
}
# For instrumenting, for compiling native code with cold caches, and for running the corpus.
_START_SECONDS = 3600
# Longer than a check may take alone, since instrumented code is slower.
_STALL_SECONDS = 2 * CHECK_SECONDS
_STATUS = re.compile(r"^#\d+\s.*?cov: (\d+)", re.MULTILINE)


@dataclass(frozen=True)
class Settings:
    target: str
    corpus: Path
    seconds: float = 60
    seed: int = 1
    runs: int | None = None  # stop after so many inputs; with the same seed and corpus, they are the same
    minimize_seconds: float = 20


@dataclass
class Summary:
    stages: Counter[str] = field(default_factory=Counter)  # how many inputs got no further than each
    seconds: float = 0
    edges: int = 0
    findings: dict[str, QuarantineEntry] = field(default_factory=dict)

    @property
    def executions(self) -> int:
        return self.stages.total()

    @property
    def open_findings(self) -> list[QuarantineEntry]:
        return [entry for entry in self.findings.values() if entry.state is EntryState.OPEN]


def fuzz(settings: Settings, progress: Progress) -> Summary:
    progress("preparing", 0, 1)
    for data in load_target(settings.target).seeds():
        write_atomically(settings.corpus / _name(data), data)
    summary, store = Summary(), QuarantineStore()
    seed = settings.seed
    while summary.seconds < settings.seconds and (
        settings.runs is None or summary.executions < settings.runs
    ):
        with tempfile.TemporaryDirectory(prefix="wavesan-fuzz-") as folder:
            try:
                _slice(replace(settings, seed=seed), Path(folder), summary, progress)
            finally:  # Ctrl-C loses no finding
                _record(settings.target, Path(folder), summary, store)
        seed += 1
    for done, entry in enumerate(summary.open_findings):
        progress("minimizing", done, len(summary.open_findings))
        if entry.minimized is None and entry.sample.input is not None and settings.minimize_seconds:
            triage.minimize(store, entry, settings.minimize_seconds)
    return summary


def _name(data: bytes) -> str:
    """As libFuzzer names a file of the corpus."""
    return hashlib.sha1(data, usedforsecurity=False).hexdigest()


def _slice(settings: Settings, work: Path, summary: Summary, progress: Progress) -> None:
    seconds = settings.seconds - summary.seconds
    runs = math.inf if settings.runs is None else settings.runs - summary.executions
    flags = _LIBFUZZER | {"seed": settings.seed % (1 << 32) or 1 << 31}  # it takes 0 for "any"
    command = [sys.executable, "-m", loop.__name__, settings.target, str(work), str(seconds), str(runs)]
    command += [str(settings.corpus.absolute()), *(f"-{name}={value}" for name, value in flags.items())]
    environment = {"PYTHONHASHSEED": "0", "PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": str(work)}

    def show() -> bool:
        """True once the process has stalled on one input."""
        if spent := loop.read_counts(work).seconds:
            progress("fuzzing", int(summary.seconds + spent), int(settings.seconds))
        else:
            progress("running the corpus", 0, 1)
        current = work / loop.CURRENT
        return current.exists() and time.time() - current.stat().st_mtime > _STALL_SECONDS

    limits = Limits(seconds + _START_SECONDS, loop.MEMORY + 2 * GIB, None)
    run = run_command(command, limits, env=os.environ | environment, cwd=work, stop=show)
    if not (work / loop.CURRENT).exists():
        last = run.log.strip().rpartition("\n")[2]
        raise ToolError(f"The fuzzer did not start: {last or run.reason}.")
    counts = loop.read_counts(work)
    summary.stages += counts.stages
    summary.seconds += counts.seconds
    summary.edges = max(summary.edges, *map(int, _STATUS.findall(run.log)), 0)
    if run.value != 0:
        # Counted too, so that a process that always dies cannot be started for ever.
        summary.stages[""] += 1
        summary.seconds += run.seconds - counts.seconds
        _blame(settings, work, run)


def _blame(settings: Settings, work: Path, run: BoundedRun[int]) -> None:
    """The process died, and the input that it was checking is the suspect."""
    data = (work / loop.CURRENT).read_bytes()
    # One from the corpus would end every later process too.
    (settings.corpus / _name(data)).unlink(missing_ok=True)
    case = load_target(settings.target).unpack(data)
    outcome = check_case_bounded(settings.target, case)
    if outcome.failure is None:
        what = run.reason or f"exited with status {run.value}"
        reason = f"The {settings.target} fuzzer {what}, but its last input passes when checked alone."
        outcome = TargetResult(
            "", Failure("aborted", reason, f"not repeatable: {run.cause or run.value}"), run.log
        )
    write_atomically(work / f"last{loop.FINDING}", pickle.dumps((case, outcome)))


def _record(target: str, work: Path, summary: Summary, store: QuarantineStore) -> None:
    for path in sorted(work.glob(f"*{loop.FINDING}")):
        case: FailureCase
        case, outcome = pickle.loads(path.read_bytes())
        if entry_id(HANDLER_NAME, outcome.failure) not in summary.findings:
            options = case.options | {"fuzz": target}
            entry = store.record(
                HANDLER_NAME,
                outcome.failure,
                case.data,
                options,
                log=outcome.log,
                output=outcome.output,
            )
            summary.findings[entry.id] = entry

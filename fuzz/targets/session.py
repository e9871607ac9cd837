"""One fuzzing run: jobs that share a corpus which persists, and their findings to the quarantine."""

from __future__ import annotations

import math
import threading
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path

from fuzz.targets.loop import Counts
from fuzz.targets.process import Runner, Task, TaskResult, add_input, corpus_file, run_process
from fuzz.targets.target import load_target
from fuzz.triage import HANDLER_NAME
from quarantine import triage
from quarantine.entry import EntryState, QuarantineEntry, entry_id
from quarantine.store import QuarantineStore
from wavesan_support.bounded import Progress

_SHOW_SECONDS = 0.2


@dataclass(frozen=True)
class Settings:
    target: str
    corpus: Path
    seconds: float = 60  # of each job
    seed: int = 1
    # Of all jobs. With one job and the same seed and corpus, they are the same inputs.
    runs: int | None = None
    minimize_seconds: float = 20


@dataclass
class Summary:
    counts: Counts = field(default_factory=Counts)  # its seconds are those of the longest job
    edges: int = 0  # the most that one process covered
    findings: dict[str, QuarantineEntry] = field(default_factory=dict)

    @property
    def executions(self) -> int:
        return self.counts.stages.total()

    @property
    def open_findings(self) -> list[QuarantineEntry]:
        return [entry for entry in self.findings.values() if entry.state is EntryState.OPEN]


def fuzz(settings: Settings, progress: Progress, jobs: int = 1, runner: Runner = run_process) -> Summary:
    progress("preparing", 0, 1)
    for data in load_target(settings.target).seeds():
        add_input(settings.corpus, data)
    store = QuarantineStore()
    summary = _Session(settings, jobs, runner, store).run(progress)
    for done, entry in enumerate(summary.open_findings):
        progress("minimizing", done, len(summary.open_findings))
        if entry.minimized is None and entry.sample.input is not None and settings.minimize_seconds:
            triage.minimize(store, entry, settings.minimize_seconds)
    return summary


class _Session:
    """Each job is a thread that runs one process after another, until it has had its time or its inputs."""

    def __init__(self, settings: Settings, jobs: int, runner: Runner, store: QuarantineStore) -> None:
        self._settings, self._jobs, self._runner, self._store = settings, jobs, runner, store
        self._summary = Summary()
        self._seconds = [0.0] * jobs  # for how long each job has fuzzed
        self._lock, self._stopped = threading.Lock(), threading.Event()

    def run(self, progress: Progress) -> Summary:
        with ThreadPoolExecutor(self._jobs) as threads:
            try:
                jobs = [threads.submit(self._job, index) for index in range(self._jobs)]
                while wait(jobs, _SHOW_SECONDS, FIRST_EXCEPTION).not_done:
                    for job in jobs:
                        if job.done():
                            job.result()
                    spent = sum(self._seconds) / self._jobs
                    progress(
                        "fuzzing" if spent else "running the corpus", int(spent), int(self._settings.seconds)
                    )
            finally:  # after Ctrl-C or an error too, each job still records its findings
                self._stopped.set()
        for job in jobs:
            job.result()
        self._summary.counts.seconds = max(self._seconds)
        return self._summary

    def _job(self, index: int) -> None:
        settings, done, seed = self._settings, Counts(), self._settings.seed + index
        runs = math.inf if settings.runs is None else len(range(index, settings.runs, self._jobs))

        def watch(seconds: float) -> bool:
            self._seconds[index] = done.seconds + seconds
            return self._stopped.is_set()

        while not watch(0) and done.seconds < settings.seconds and done.stages.total() < runs:
            left = settings.seconds - done.seconds, runs - done.stages.total()
            result = self._runner(Task(settings.target, seed, *left, self._jobs > 1), settings.corpus, watch)
            done.add(result.counts)
            with self._lock:
                self._record(result)
            seed += self._jobs

    def _record(self, result: TaskResult) -> None:
        summary = self._summary
        summary.counts.add(result.counts)
        summary.edges = max(summary.edges, result.edges)
        if result.fatal is not None:  # one from the corpus would end every later process too
            corpus_file(self._settings.corpus, result.fatal).unlink(missing_ok=True)
        for case, outcome in result.findings:
            failure, options = outcome.failure, case.options | {"fuzz": self._settings.target}
            if failure and entry_id(HANDLER_NAME, failure) not in summary.findings:
                entry = self._store.record(
                    HANDLER_NAME, failure, case.data, options, log=outcome.log, output=outcome.output
                )
                summary.findings[entry.id] = entry

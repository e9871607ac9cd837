"""Runs one atheris process within bounds, on a folder of inputs, and gathers what it leaves behind."""

from __future__ import annotations

import hashlib
import os
import pickle
import re
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from fuzz.targets import loop
from fuzz.targets.target import TargetResult, load_target
from fuzz.triage import CHECK_SECONDS, check_case_bounded
from quarantine.entry import Failure, FailureCase
from wavesan_support.bounded import BoundedRun, Limits, run_command
from wavesan_support.commandline import ToolError
from wavesan_support.files import write_atomically
from wavesan_support.limits import GIB

_LIBFUZZER = {
    "max_len": 1 << 16,
    "len_control": 0,
    "timeout": 10**6,  # never: the runner watches for stalls itself
    "rss_limit_mb": 0,  # and for memory
    "mutate_depth": 3,  # longer chains of mutations seldom get far
    "cross_over": 0,
    "detect_leaks": 0,  # it would run inputs twice
}
# For instrumenting, for compiling native code with cold caches, and for running the corpus.
_START_SECONDS = 3600
# Longer than a check may take alone, since instrumented code is slower.
_STALL_SECONDS = 2 * CHECK_SECONDS
_STATUS = re.compile(r"^#\d+\s.*?cov: (\d+)", re.MULTILINE)
_RELOAD_SECONDS = 10

Finding = tuple[FailureCase, TargetResult]
# It is often told for how many seconds the process has fuzzed, and says whether to stop it.
Watch = Callable[[float], bool]


@dataclass(frozen=True)
class Task:
    target: str
    seed: int
    seconds: float
    runs: float  # may be infinite
    shares_corpus: bool = False  # other processes add to the folder meanwhile


@dataclass
class TaskResult:
    counts: loop.Counts = field(default_factory=loop.Counts)
    edges: int = 0
    findings: list[Finding] = field(default_factory=list)
    fatal: bytes | None = None  # the input that ended the process


Runner = Callable[[Task, Path, Watch], TaskResult]


def corpus_file(corpus: Path, data: bytes) -> Path:
    """As libFuzzer names it."""
    return corpus / hashlib.sha1(data, usedforsecurity=False).hexdigest()


def add_input(corpus: Path, data: bytes) -> None:
    if not (file := corpus_file(corpus, data)).exists():
        write_atomically(file, data)


def run_process(task: Task, corpus: Path, watch: Watch) -> TaskResult:
    """The process may end before the task's limits: if it crashes, grows too large, or `watch` says so."""
    with tempfile.TemporaryDirectory(prefix="wavesan-fuzz-") as folder:
        work, is_stopped = Path(folder), False

        def must_end() -> bool:
            nonlocal is_stopped
            is_stopped, current = watch(loop.read_counts(work).seconds), work / loop.CURRENT
            return is_stopped or (current.exists() and time.time() - current.stat().st_mtime > _STALL_SECONDS)

        environment = {"PYTHONHASHSEED": "0", "PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": folder}
        limits = Limits(task.seconds + _START_SECONDS, loop.MEMORY + 2 * GIB, None)
        run = run_command(
            _command(task, corpus, work), limits, env=os.environ | environment, cwd=work, stop=must_end
        )
        if not is_stopped and not (work / loop.CURRENT).exists():
            last = run.log.strip().rpartition("\n")[2]
            raise ToolError(f"The fuzzer did not start: {last or run.reason}.")
        findings = [pickle.loads(path.read_bytes()) for path in sorted(work.glob(f"*{loop.FINDING}"))]
        edges = max(map(int, _STATUS.findall(run.log)), default=0)
        result = TaskResult(loop.read_counts(work), edges, findings)
        if run.value != 0 and not is_stopped:
            # Counted too, so that a process that always dies cannot be started for ever.
            result.counts.stages[""] += 1
            result.counts.seconds, result.fatal = run.seconds, (work / loop.CURRENT).read_bytes()
            findings.append(_blame(task.target, result.fatal, run))
        return result


def _command(task: Task, corpus: Path, work: Path) -> list[str]:
    flags = _LIBFUZZER | {
        "seed": task.seed % (1 << 32) or 1 << 31,  # it takes 0 for "any"
        "reload": _RELOAD_SECONDS * task.shares_corpus,
    }
    arguments = task.target, work, task.seconds, task.runs, corpus.absolute()
    options = (f"-{name}={value}" for name, value in flags.items())
    return [sys.executable, "-m", loop.__name__, *map(str, arguments), *options]


def _blame(target: str, data: bytes, run: BoundedRun[int]) -> Finding:
    """The process died, and the input that it was checking is the suspect."""
    case = load_target(target).unpack(data)
    outcome = check_case_bounded(target, case)
    if outcome.failure is None:
        what = run.reason or f"exited with status {run.value}"
        reason = f"The {target} fuzzer {what}, but its last input passes when checked alone."
        failure = Failure("aborted", reason, f"not repeatable: {run.cause or run.value}")
        outcome = TargetResult("", failure, run.log)
    return case, outcome

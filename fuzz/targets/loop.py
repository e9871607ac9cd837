"""The process that atheris drives. It leaves its findings and its counts in a folder, and goes on."""

from __future__ import annotations

import os
import pickle
import sys
import time
from collections import Counter, deque
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

import msgspec
import psutil

from fuzz.targets.collector import Collector
from fuzz.targets.target import GUIDES, UNGUIDED, check_case, load_target
from quarantine.entry import entry_id
from wavesan_support.files import write_atomically

CURRENT = "current"  # the input being checked, in case that ends the process
COUNTS = "counts"
FINDING = ".finding"
# Should the code under test leak, a process makes way for another when it holds this many bytes.
MEMORY = 2 << 30

# The share of mutations left to libFuzzer, which knows what the code compared its input with.
_BLIND = 0.03
_PASSED_OVER = 0.95
_RECENT = 256
_WEIGH_EVERY = 64  # inputs


@dataclass
class Counts:
    """Of new inputs only: running the corpus first counts for nothing, however long it takes."""

    stages: Counter[str] = field(default_factory=Counter)
    seconds: float = 0
    cpu_seconds: float = 0  # with the compilers that the process ran
    memory: int = 0  # the most resident bytes

    def add(self, other: Counts) -> None:
        self.stages += other.stages
        self.seconds += other.seconds
        self.cpu_seconds += other.cpu_seconds
        self.memory = max(self.memory, other.memory)


class _Loop:
    def __init__(self, name: str, work: Path, seconds: float, runs: float) -> None:
        self._name, self._work, self._seconds, self._runs = name, work, seconds, runs
        self._target = load_target(name)
        self._seeds = self._target.seeds()
        # Modules that are imported on first use must be instrumented too.
        for seed in self._seeds:
            check_case(name, self._target.unpack(seed))
        self._counts = Counts()
        self._started: tuple[float, float] | None = None  # by the clock, and in CPU time
        self._is_new = False  # libFuzzer also runs what other processes add to the corpus
        self._deep = deque(self._seeds, _RECENT)  # recent inputs that got all the way
        self._shallow: set[int] = set()
        self._files = {each: os.open(work / each, os.O_WRONLY | os.O_CREAT) for each in (CURRENT, COUNTS)}
        self._collector = Collector()

    def check(self, data: bytes) -> None:
        _rewrite(self._files[CURRENT], data)
        case = self._target.unpack(data)
        outcome = check_case(self._name, case)
        if outcome.stage == self._target.STAGES[-1]:
            self._deep.append(data)
        else:
            self._shallow.add(hash(data))
        if outcome.failure is not None:
            path = self._work / f"{entry_id(self._name, outcome.failure)}{FINDING}"
            if not path.exists():
                write_atomically(path, pickle.dumps((case, outcome)))
        self._collector.after_input()
        if self._started and self._is_new:
            self._is_new = False
            self._count(outcome.stage, *self._started)

    def _count(self, stage: str, clock: float, cpu: float) -> None:
        counts = self._counts
        if counts.stages.total() % _WEIGH_EVERY == 0:
            counts.memory = max(counts.memory, psutil.Process().memory_info().rss)
        counts.stages[stage] += 1
        counts.seconds, counts.cpu_seconds = time.monotonic() - clock, _cpu_seconds() - cpu
        _rewrite(self._files[COUNTS], msgspec.json.encode(counts))

    def _is_done(self) -> bool:
        counts = self._counts
        return (
            counts.seconds >= self._seconds or counts.stages.total() >= self._runs or counts.memory > MEMORY
        )

    def mutate(self, data: bytes, most: int, seed: int) -> bytes:
        import atheris  # noqa: PLC0415 (optional)

        if self._is_done():
            os._exit(0)  # libFuzzer has saved all that it learnt, and takes any exception for a crash
        self._started, self._is_new = self._started or (time.monotonic(), _cpu_seconds()), True
        chance = Random(seed)
        # Each new way to be refused enters the corpus, and the children of such inputs are refused too.
        if hash(data) in self._shallow and chance.random() < _PASSED_OVER:
            data = chance.choice(self._deep if chance.random() < 0.8 else self._seeds)
        if chance.random() < _BLIND:
            return bytes(atheris.Mutate(data, most))
        try:
            return self._target.mutate(data, chance)[:most]
        except Exception:
            # Mutators use the parsers under test, and an exception here would hang atheris.
            return data


def read_counts(work: Path) -> Counts:
    try:
        fields = msgspec.json.decode((work / COUNTS).read_bytes())
    except (OSError, msgspec.DecodeError):
        return Counts()
    return Counts(Counter(fields.pop("stages")), **fields)


def main(name: str, work: str, seconds: str, runs: str, *flags: str) -> None:
    import atheris  # noqa: PLC0415 (optional)

    with atheris.instrument_imports(include=list(_roots(name)), exclude=list(_others(name))):
        loop = _Loop(name, Path(work), float(seconds), float(runs))
    atheris.Setup([sys.argv[0], *flags], loop.check, custom_mutator=loop.mutate)
    atheris.Fuzz()


def _cpu_seconds() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def _rewrite(descriptor: int, data: bytes) -> None:
    os.pwrite(descriptor, data, 0)
    os.ftruncate(descriptor, len(data))


def _roots(name: str) -> set[str]:
    """atheris takes whole top-level packages, less the modules that it is told to leave out."""
    return {package.partition(".")[0] for package in GUIDES[name]}


def _others(name: str) -> set[str]:
    others = set(UNGUIDED.get(name, ()))
    top = Path(__file__).parents[2]
    for root in _roots(name):
        for path in (top / root).rglob("*.py"):
            module = ".".join(path.relative_to(top).with_suffix("").parts).removesuffix(".__init__")
            if module != root and not f"{module}.".startswith(tuple(f"{each}." for each in GUIDES[name])):
                others.add(module)
    return others


if __name__ == "__main__":
    main(*sys.argv[1:])

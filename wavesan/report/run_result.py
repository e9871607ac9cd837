"""All that a run has shown so far, from which its verdict is made."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from msgspec import structs

from cdna.codeobject import CodeObject
from engines.findings import Finding
from engines.gaps import Gap
from engines.result import EngineResult, merge_objects, merge_schedules
from wavesan.report.model import Dispatched, ObjectSeen, OutputCheck


@dataclass
class RunResult:
    """It is filled in as the run goes, so that a failure keeps what came before it."""

    engine: str
    needs_launch: bool = True  # False for an engine that only reads code
    replayed: bool = False  # the results are from a trace, which does not list its dispatches
    whole_program: bool = False  # a program made the launches; otherwise the user spelled each one out
    may_idle: bool = False  # it is one test of many, so its kernels need do no work
    results: dict[Hashable, EngineResult] = field(default_factory=dict)  # by code object or host checker
    code: dict[str, CodeObject] = field(default_factory=dict)  # the originals that findings point into
    objects: list[ObjectSeen] = field(default_factory=list)
    outputs: list[OutputCheck] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    unfinished: list[Gap] = field(default_factory=list)  # the dispatches that stopped early
    notes: list[str] = field(default_factory=list)
    failure: str = ""  # one sentence, if the tool, the device or the program broke
    interrupted: bool = False  # by Ctrl-C or a signal
    program_exit: int | None = None
    schedules: int = 0
    orders: int = 1  # the most that one launch ran in, under one schedule
    seconds: float = 0.0
    _dispatches: dict[Hashable, Dispatched] = field(default_factory=dict)

    def merged(self) -> EngineResult:
        return merge_objects(*self.results.values())

    @property
    def dispatches(self) -> list[Dispatched]:
        return list(self._dispatches.values())

    def findings(self) -> Iterator[Finding]:
        return (finding for result in self.results.values() for finding in result.findings)

    def add(self, result: EngineResult, key: Hashable = None) -> None:
        """Results with the same key are about the same code, so a pair of sites stays one finding."""
        key = len(self.results) if key is None else key
        self.results[key] = merge_schedules(self.results[key], result) if key in self.results else result

    def add_object(self, seen: ObjectSeen) -> None:
        if seen not in self.objects:
            self.objects.append(seen)

    def add_dispatch(self, dispatch: Dispatched) -> None:
        """A recipe's launches are listed in order. A program's are counted, since they may be millions."""
        key = dispatch if self.whole_program else len(self._dispatches)
        known = self._dispatches.get(key)
        self._dispatches[key] = structs.replace(known, count=known.count + 1) if known else dispatch

    def note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)

    def gap(self, gap: Gap) -> None:
        if gap not in self.gaps:
            self.gaps.append(gap)

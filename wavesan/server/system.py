"""What the processes of one program share: the scheduler, the checker of streams, and their findings."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import suppress
from itertools import count
from threading import Condition, Lock

from msgspec.structs import replace

from engines.findings import Finding
from engines.result import EngineResult
from engines.streams.gpu import GpuChecker
from engines.streams.system import SystemChecker
from wavesan.server.allocations import Allocations
from wavesan.server.channel import Gone
from wavesan.server.host_threads import ThreadId
from wavesan.server.memory import Buffer
from wavesan.server.scheduler import Scheduler
from wavesan.server.streams import HipEvent
from wavesan.server.waits import Waits


class System:
    def __init__(self, emulated: bool, seed: int) -> None:
        self.turn = Condition(Lock())  # held while a call is served
        self.checker: SystemChecker = (
            SystemChecker() if emulated else GpuChecker(lambda: bool(self.scheduler.pending))
        )
        self.scheduler: Scheduler = Scheduler(self.checker, seed)
        self.waits = Waits(self.scheduler, self.report)
        self.allocations = Allocations()
        self.enqueuers: set[ThreadId] = set()
        self.exported: list[Buffer | HipEvent] = []  # by the number in their IPC handle
        self.serials, self.processes_with_streams = count(1), count()
        self.in_background: list[Callable[[], None]] = []  # each brings one process's page guard up to date
        self._namesakes: Counter[str] = Counter()
        self._findings: dict[Hashable, Finding] = {}

    def settle(self) -> None:
        """Runs the work that can go on, and closes the pages that it uses."""
        if self.scheduler.pending:
            self.scheduler.advance()
        for update in self.in_background:
            with suppress(Gone):
                update()

    def unique(self, name: str) -> str:
        """Modules and processes may each have a variable of one name."""
        self._namesakes[name] += 1
        return f"{name} #{self._namesakes[name]}" if self._namesakes[name] > 1 else name

    def report(self, finding: Finding) -> None:
        key = finding.kind, finding.accesses
        known = self._findings.get(key)
        self._findings[key] = replace(known, count=known.count + finding.count) if known else finding

    def result(self) -> EngineResult:
        streams = self.checker.evidence()
        findings = (*self._findings.values(), *map(self.allocations.explain, streams.findings))
        return replace(streams, findings=findings)

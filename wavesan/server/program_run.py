"""Opens the engine on each code object of a run, and gathers what all the processes show."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace as changed

from msgspec.structs import replace

from cdna.codeobject import CodeObject, Kernel
from cdna.device import Completion, Device, Launch, Schedule
from cdna.emulator import Emulator
from engines.engine import EngineOptions
from engines.findings import EngineResult, FindingKind, Severity
from engines.locations import manifest_of
from wavesan.recipe.job import EXACT, Job, find_engine
from wavesan.report.model import Dispatched, ObjectSeen, Policy
from wavesan.report.suppressions import suppress
from wavesan.report.verdict import RunResult
from wavesan.server.channel import Gone
from wavesan.server.modules import Instance

_HELPER_PREFIX = "__amd_rocclr_"  # the runtime's own kernels, for copies and fills
_IDLE = "beyond its arguments"  # in the gap that engines.result_builder gives a kernel without accesses


class ProgramRun:
    """With `checking` off, kernels only run."""

    def __init__(self, job: Job, seen: RunResult, checking: bool = True) -> None:
        self._job, self._recipe, self.seen, self._checking = job, job.recipe, seen, checking
        self._engine = find_engine(job.default_engine)
        self._deadline = None if job.recipe.timeout is None else time.monotonic() + job.recipe.timeout
        self._objects: dict[str, CodeObject] = {}
        self._dispatches: Counter[Dispatched] = Counter()
        self._watched: set[str] = set()  # the hashes of objects that an engine saw run
        # For each object and kernel: the gap of a session in which it touched nothing, or None once it has.
        self._idle: dict[tuple[str, str], str | None] = {}
        self.abandoned = False  # nobody will read the report, so a running kernel may stop
        self.halted = False  # an error was found, and the program is to stop at the first
        seen.needs_launch = self._engine.dispatches

    @property
    def wants_every_object(self) -> bool:
        """Whether objects that are only loaded get a verdict."""
        return self._recipe.policy is Policy.LENIENT or not self._engine.dispatches

    def gap(self, sentence: str) -> None:
        if sentence not in self.seen.gaps:
            self.seen.gaps.append(sentence)

    def note_errors(self, evidence: Callable[[], EngineResult]) -> None:
        if self._recipe.halt_on_first:
            findings, _ = suppress(evidence().findings, self._job.suppressions)
            self.halted |= any(finding.severity is Severity.ERROR for finding in findings)

    def met(self, code: CodeObject, origin: str) -> CodeObject:
        """Gives the one copy of an object that is kept."""
        if code.sha256 not in self._objects:
            self._objects[code.sha256] = code
            self.seen.objects.append(ObjectSeen(file=origin, hash=code.sha256, target=code.target))
        return self._objects[code.sha256]

    def intended(self, kernel: Kernel) -> bool:
        globs = self._recipe.kernels
        return any(map(kernel.matches, globs)) if globs else not kernel.name.startswith(_HELPER_PREFIX)

    def _options(self, code: CodeObject) -> EngineOptions | None:
        """None if the object has no kernel to check."""
        names = tuple(kernel.name for kernel in code.kernels if self.intended(kernel))
        if not names or not self._checking:
            return None
        return EngineOptions(
            () if len(names) == len(code.kernels) else names, progress=self._go_on, footprint=True
        )

    def _go_on(self, done: int, total: int) -> None:
        if self.abandoned:
            raise Gone

    def open(self, code: CodeObject, device: Device) -> Instance:
        options, manifest = self._options(code), manifest_of(code)
        if options is None or not self._engine.dispatches:
            return Instance(device.load(code), None)
        carried = manifest is not None and not manifest.mutant and self._job.engine != EXACT
        if manifest and carried:
            self.seen.engine = manifest.engine
        session = (find_engine(manifest.engine) if manifest and carried else self._engine).open(
            code, device, options
        )
        return Instance(session.module, session)

    def dispatch(
        self, instance: Instance, code: CodeObject, device: Device, launch: Launch, pid: int
    ) -> Completion:
        recipe, kernel = self._recipe, launch.kernel
        seconds = None if self._deadline is None else max(self._deadline - time.monotonic(), 1e-3)
        schedule = Schedule(recipe.schedule, recipe.hostile, recipe.threads, None, seconds)
        if instance.session and self.intended(kernel):
            self._watched.add(code.sha256)
            instance.launched.add(kernel.name)
            completion = instance.session.dispatch(launch, schedule)
            self.note_errors(instance.session.evidence)
        else:
            plain = changed(launch, kernel=instance.loaded.code.kernel(kernel.name))
            if isinstance(device, Emulator):
                completion = device.dispatch(
                    instance.loaded, plain, schedule, progress=self._go_on, footprint=True
                )
            else:
                completion = device.dispatch(instance.loaded, plain, schedule)
        self._dispatches[
            Dispatched(
                kernel=kernel.name,
                object=code.sha256,
                grid=launch.workgroups,
                block=launch.block,
                lds=launch.lds,
                intended=self.intended(kernel),
                process=pid,
            )
        ] += 1
        if not completion.finished:
            self.seen.unfinished.append(completion.reason)
        return completion

    def collect(self, instance: Instance, code: CodeObject) -> None:
        """Takes a session's evidence, once."""
        if instance.session is None:
            return
        evidence, instance.session = instance.session.evidence(), None
        findings = tuple(
            finding
            for finding in evidence.findings
            if finding.kind is not FindingKind.HANG
            or finding.accesses[0].kernel not in instance.undecided_hangs
        )
        gaps = list(evidence.gaps)
        for name in instance.launched:  # another process or device may give the same kernel work
            opening = f"{code.kernel(name).demangled} "
            if idle := next((gap for gap in gaps if gap.startswith(opening) and _IDLE in gap), None):
                gaps.remove(idle)
                self._idle.setdefault((code.sha256, name), idle)
            else:
                self._idle[code.sha256, name] = None
        self.add(replace(evidence, findings=findings, gaps=tuple(gaps)), code)

    def add(self, evidence: EngineResult, code: CodeObject | None = None) -> None:
        if evidence.findings or code is not None:
            self.seen.evidence.append(evidence)
        if evidence.findings and code is not None:
            self.seen.code.append(code)

    def close(self) -> None:
        self.seen.gaps += sorted(filter(None, self._idle.values()))
        self.seen.dispatches += [replace(each, count=count) for each, count in self._dispatches.items()]
        for code in self._objects.values():
            options = self._options(code)
            if options and self.wants_every_object and code.sha256 not in self._watched:
                self.add(self._engine.survey(code, options), code)

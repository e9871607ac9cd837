"""One run of a program: chooses the kernels to check, and gathers what all its processes show."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace as changed

from msgspec.structs import replace

from cdna.codeobject import CodeObject, Kernel
from cdna.device import Completion, Device, Launch, Peers, StopDispatch
from engines.engine import EngineOptions
from engines.findings import Finding, FindingKind, Severity
from engines.gaps import GapKind
from engines.result import EngineResult
from wavesan.execution.executor import Executor, LoadedObject
from wavesan.execution.input_file import InputObject
from wavesan.execution.launch_context import LaunchContext
from wavesan.report.model import ObjectSeen, Policy
from wavesan.report.suppressions import suppress
from wavesan.server import repeats
from wavesan.server.modules import Instance

_HELPER_PREFIX = "__amd_rocclr_"  # the runtime's own kernels, for copies and fills


class ProgramRun:
    """With `checking` off, kernels only run. A program needs its `whole_grids`, unless it asks for less."""

    def __init__(self, executor: Executor, checking: bool = True, whole_grids: bool = True) -> None:
        self.executor, self.result, self.gap = executor, executor.result, executor.result.gap
        self.result.whole_program = True
        self._job, self._recipe, self.checking = executor.job, executor.job.recipe, checking
        self._whole_grids = whole_grids
        self._objects: dict[str, InputObject] = {}
        self._watched: set[str] = set()  # the hashes of objects that an engine saw run
        self.interrupted = False  # by the user, so a running kernel is to stop
        self.halted = False  # an error was found, and the program is to stop at the first

    @property
    def wants_every_object(self) -> bool:
        """Whether objects that are only loaded get a verdict."""
        return self._recipe.policy is Policy.LENIENT or not self.result.needs_launch

    def note_errors(self, result: Callable[[], EngineResult]) -> None:
        if self._recipe.halt_on_first:
            findings, _ = suppress(result().findings, self._job.suppressions)
            self.halted |= any(finding.severity is Severity.ERROR for finding in findings)

    def add_object(self, code: CodeObject, origin: str) -> CodeObject:
        """Gives the one copy of an object that is kept."""
        if code.sha256 not in self._objects:
            self._objects[code.sha256] = InputObject(code)
            self.result.objects.append(ObjectSeen(file=origin, hash=code.sha256, target=code.target))
        return self._objects[code.sha256].code

    def intended(self, kernel: Kernel) -> bool:
        globs = self._recipe.kernels
        return any(map(kernel.matches, globs)) if globs else not kernel.name.startswith(_HELPER_PREFIX)

    def _checks(self, code: CodeObject) -> bool:
        return self.checking and any(map(self.intended, code.kernels))

    def _options(self, code: CodeObject) -> EngineOptions:
        names = tuple(kernel.name for kernel in code.kernels if self.intended(kernel))
        return EngineOptions(
            () if len(names) == len(code.kernels) else names, progress=self._go_on, footprint=True
        )

    def _go_on(self, done: int, total: int) -> None:
        if self.interrupted:
            raise StopDispatch

    def open(self, code: CodeObject, device: Device) -> LoadedObject:
        source = self._objects[code.sha256]
        return self.executor.open(source, device, self._options(code), checked=self._checks(code))

    def dispatch(
        self,
        loaded: LoadedObject,
        launch: Launch,
        pid: int,
        is_shared: Callable[[Completion], bool],
        peers: Peers | None = None,
        context: Callable[[], LaunchContext] = LaunchContext,
    ) -> Completion:
        schedule = (
            changed(self.executor.schedule(), workgroups=None, peers=peers) if self._whole_grids else None
        )
        started = self.executor.start(
            loaded,
            launch,
            schedule,
            intended=self.intended(launch.kernel),
            process=pid,
            is_shared=is_shared,
            context=context,
        )
        completion = self.executor.wait(started)
        if loaded.session and loaded.checks(launch.kernel):
            self.note_errors(loaded.session.result)
        return completion

    def count_repeat(self, loaded: LoadedObject, launch: Launch, pid: int) -> None:
        """For a launch that only got the writes of an earlier one."""
        self.executor.enter(loaded, launch, intended=self.intended(launch.kernel), process=pid)
        if loaded.checks(launch.kernel):
            loaded.repeats -= 1
            self.result.note(repeats.NOTE)

    def collect(
        self, instance: Instance, explain: Callable[[Finding], Finding] = lambda finding: finding
    ) -> None:
        """Takes a session's result, once."""
        loaded, code = instance.loaded, instance.loaded.source.code
        if loaded.session is None:
            return
        result, loaded.session = loaded.result(), None
        findings = tuple(
            explain(finding)
            for finding in result.findings
            if finding.kind is not FindingKind.HANG
            or finding.accesses[0].kernel not in instance.reported_hangs
        )
        if loaded.launched:
            self._watched.add(code.sha256)
        self.executor.add(loaded.source, replace(result, findings=findings))

    def close(self) -> None:
        for source in self._objects.values():
            if (
                self._checks(source.code)
                and self.wants_every_object
                and source.code.sha256 not in self._watched
            ):
                self.executor.analyze_static(source, self._options(source.code))
        kernels = [kernel for source in self._objects.values() for kernel in source.code.kernels]
        for glob in self._recipe.kernels if self.wants_every_object else ():  # no launch will tell
            if not any(kernel.matches(glob) for kernel in kernels):
                self.gap(GapKind.NO_MATCHING_DISPATCH.gap(glob=glob))

"""The `exact` engine: the ordering model sees every access of the binary as it stands, on the emulator."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from cdna.codeobject import CodeObject, Kernel
from cdna.device import Capability, Completion, Device, Launch, Schedule
from engines.checkers.lane_race.traces import between_waves
from engines.communication import Communication
from engines.engine import EngineError, EngineOptions
from engines.faults import findings_of
from engines.locations import manifest_of
from engines.ordering import RaceResult
from engines.result import EngineResult
from engines.result_builder import ResultBuilder


class _Session:
    def __init__(self, code: CodeObject, device: Device, options: EngineOptions) -> None:
        self._code, self._device, self._options = code, device, options
        self._builder = ResultBuilder(code, device)
        self.module = device.load(code)

    def dispatch(self, launch: Launch, schedule: Schedule) -> Completion:
        """Threads run in no fixed order, so what they find is reported as one thread finds it."""
        model, threaded = self._builder.model(launch), list[tuple[RaceResult, Completion]]()

        def needs_rerun(completion: Completion) -> bool:
            threaded.append((between_waves(model.finish()), completion))
            return bool(threaded[0][0].conflicts or completion.faults)

        if manifest_of(self._code) is not None:  # what probes write cannot be undone
            schedule = replace(schedule, threads=1)
        with self._probes_attached(launch):
            completion = self._device.dispatch(
                self.module,
                launch,
                schedule,
                observer=model.sink,
                progress=self._options.progress,
                footprint=self._options.footprint,
                needs_rerun=needs_rerun,
            )
            if threaded and threaded[0][1] is completion:
                races = threaded.pop()[0]
            else:
                races = between_waves(model.finish())
            self._add(launch, races, completion, *threaded)
        return completion

    def _add(
        self,
        launch: Launch,
        races: RaceResult,
        completion: Completion,
        *others: tuple[RaceResult, Completion],
    ) -> None:
        """Of the other runs, it takes what only their order of waves showed."""
        conflicts, faults = list(races.conflicts), list(completion.faults)
        known = {each.key for each in conflicts} | {(type(each), each.site) for each in faults}
        for other_races, other in others:
            conflicts += [each for each in other_races.conflicts if each.key not in known]
            faults += [each for each in other.faults if (type(each), each.site) not in known]
        self._builder.add_dispatch(launch, replace(races, conflicts=tuple(conflicts)), completion)
        self._builder.add_findings(findings_of(faults, self._code, launch, self._device))

    def _probes_attached(self, launch: Launch) -> AbstractContextManager[object]:
        """The probes of a patched object get their buffer, so that they are checked at work."""
        if manifest_of(self._code) is None:
            return nullcontext()
        from engines.patching.attachment import attach  # noqa: PLC0415 (it loads the patcher)

        return attach(self._code, self._device, self.module, launch)

    def communication(self, kernel: Kernel) -> Communication:
        return self._builder.communication(kernel)

    def result(self) -> EngineResult:
        return self._builder.result()

    def close(self) -> None:
        self.module.unload()


class _Exact:
    name = "exact"
    dispatches = True

    def open(self, code: CodeObject, device: Device, options: EngineOptions) -> _Session:
        if Capability.EVENTS not in device.capabilities:
            raise EngineError("The exact engine needs the emulator; on a GPU use --engine record-replay.")
        return _Session(code, device, options)

    def analyze_static(self, code: CodeObject, options: EngineOptions) -> EngineResult:
        return ResultBuilder(code, None).analyze_static(options.kernels)


ENGINE = _Exact()

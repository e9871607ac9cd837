"""The `exact` engine: the ordering model sees every access of the binary as it stands, on the emulator."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from cdna.codeobject import CodeObject
from cdna.device import Completion, Device, Launch, Schedule
from cdna.emulator import Emulator
from engines.engine import EngineError, EngineOptions
from engines.faults import findings_of
from engines.findings import EngineResult
from engines.locations import manifest_of
from engines.ordering import OrderingModel
from engines.result_builder import ResultBuilder


class _Session:
    def __init__(self, code: CodeObject, device: Emulator, options: EngineOptions) -> None:
        self._code, self._device, self._options = code, device, options
        self._tally = ResultBuilder(code, device)
        self.module = device.load(code)

    def dispatch(self, launch: Launch, schedule: Schedule) -> Completion:
        ground = self._tally.ground(launch)
        if ground.global_flags:  # the model follows a flag only within one thread
            schedule = replace(schedule, threads=1)
        model = OrderingModel(ground)
        with self._probes_attached(launch):
            execution = self._device.dispatch(
                self.module,
                launch,
                schedule,
                observer=model.sink,
                progress=self._options.progress,
                footprint=self._options.footprint,
            )
            self._tally.add(launch, model.finish(), execution)
            self._tally.found(findings_of(execution.faults, self._code, launch, self._device))
        return execution

    def _probes_attached(self, launch: Launch) -> AbstractContextManager[object]:
        """The probes of a patched object get their buffer, so that they are checked at work."""
        if manifest_of(self._code) is None:
            return nullcontext()
        from engines.patching.attachment import attach

        return attach(self._code, self._device, self.module, launch)

    def evidence(self) -> EngineResult:
        return self._tally.evidence()

    def close(self) -> None:
        self.module.unload()


class _Exact:
    name = "exact"
    dispatches = True

    def open(self, code: CodeObject, device: Device, options: EngineOptions) -> _Session:
        if not isinstance(device, Emulator):
            raise EngineError("The exact engine needs the emulator; on a GPU use --engine record-replay.")
        return _Session(code, device, options)

    def survey(self, code: CodeObject, options: EngineOptions) -> EngineResult:
        return ResultBuilder(code, None).survey(options.kernels)


ENGINE = _Exact()

"""The declaration of an engine that patches: its instrumenter and its session."""

from collections.abc import Callable
from dataclasses import dataclass

from cdna.codeobject import CodeObject
from cdna.device import Device
from engines.engine import EngineOptions, Session
from engines.patching.patched_object import prepare
from engines.result import EngineResult
from engines.result_builder import ResultBuilder
from patcher.probes import Instrumenter


@dataclass(frozen=True)
class PatchingEngine:
    instrumenter: Instrumenter
    new_session: Callable[[Instrumenter, CodeObject, Device, EngineOptions], Session]
    dispatches = True

    @property
    def name(self) -> str:
        return self.instrumenter.name

    def open(self, code: CodeObject, device: Device, options: EngineOptions) -> Session:
        return self.new_session(self.instrumenter, code, device, options)

    def analyze_static(self, code: CodeObject, options: EngineOptions) -> EngineResult:
        """Patches the object and runs nothing. The gaps are the kernels and sites that cannot be watched."""
        target = prepare(code, self.instrumenter, options.kernels)
        builder = ResultBuilder(target.original, None)
        for kernel in target.original.select(options.kernels):
            sites = builder.sites(kernel)
            if sites is not None and sites.watched and target.map_of(kernel.name) is None:
                builder.add_gap(target.unpatched_gap(kernel))
        return builder.analyze_static(options.kernels)

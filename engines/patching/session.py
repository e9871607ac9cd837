"""What every patching engine's session does: patch, load, hand a dispatch its tool buffer, and run it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from cdna.codeobject import CodeObject
from cdna.device import Allocation, Completion, Device, Launch, Module, Schedule
from cdna.emulator import Emulator, is_switch_point
from engines.engine import EngineOptions
from engines.faults import findings_of
from engines.findings import EngineResult, Finding
from engines.patching.attachment import arm
from engines.patching.mapping import Added, in_original
from engines.patching.patched_object import prepare
from engines.result_builder import ResultBuilder
from engines.sites import Sites
from patcher import abi
from patcher.manifest import KernelMap

if TYPE_CHECKING:
    from patcher.probes import Instrumenter


@dataclass(frozen=True)
class DispatchOutcome:
    """How a dispatch went, in terms of the original object."""

    completion: Completion
    faults: tuple[Finding, ...] = ()  # what the device itself found
    gaps: tuple[str, ...] = ()


class ProbedSession:
    """A session but for `dispatch`, which an engine writes around `run` and ends with `tally.add`."""

    def __init__(
        self, code: CodeObject, device: Device, options: EngineOptions, instrumenter: Instrumenter
    ) -> None:
        self.device, self._options = device, options
        self.target = prepare(code, instrumenter, options.kernels)
        self.tally = ResultBuilder(self.target.original, device)
        if self.target.renewed:
            self.tally.note(
                "The object has the probes of an earlier wavesan, so its original was patched again for this "
                "run; `patcher apply` on the original saves that time."
            )
        self.module: Module = device.load(self.target.patched)
        self._switch_points: dict[str, frozenset[int]] = {}

    @property
    def can_interrupt(self) -> bool:
        """Whether the host can answer a wave's MSG_INTERRUPT while the dispatch runs."""
        return isinstance(self.device, Emulator)

    def probed_sites(self, launch: Launch) -> Sites | None:
        """None if the kernel has no probes."""
        return self.tally.sites(launch.kernel) if self.target.map_of(launch.kernel.name) else None

    def run(
        self,
        launch: Launch,
        schedule: Schedule,
        buffer: Allocation | None = None,
        interrupt: Callable[[], None] | None = None,
    ) -> DispatchOutcome:
        """Runs a launch of the original's kernel, or of its patched copy, whose probes get `buffer`."""
        name, device, module = launch.kernel.name, self.device, self.module
        layout, sites = self.target.map_of(name), self.tally.sites(launch.kernel)
        gaps = (
            [self.target.why_unpatched(name)] if layout is None and (sites is None or sites.watched) else []
        )
        patched = replace(launch, kernel=self.target.patched.kernel(name))
        table = arm(device, module, buffer) if layout else None
        faults: tuple[Finding, ...] = ()
        completion: Completion
        if isinstance(device, Emulator):
            if buffer:
                device.mark_tool(buffer)
            completion = device.dispatch(
                module,
                patched,
                schedule,
                switch_at=self._switch_at(layout, sites) if layout and sites else None,
                probes=Added(layout) if layout else None,
                interrupt=interrupt,
                progress=self._options.progress,
                footprint=self._options.footprint,
            )
            own, broken = (
                in_original(completion.faults, layout, buffer) if layout else (completion.faults, ())
            )
            faults = tuple(findings_of(own, self.target.original, launch, device))
            gaps += broken
        else:
            completion = device.dispatch(module, patched, schedule)
        if table and buffer and (missed := abi.read_claims(device.read(table.address, table.size)).missed):
            gaps.append(
                f"{missed:,} waves of {launch.kernel.demangled} found no tool buffer, and ran unwatched."
            )
        return DispatchOutcome(completion, faults, tuple(gaps))

    def evidence(self) -> EngineResult:
        return self.tally.evidence()

    def close(self) -> None:
        self.module.unload()

    def delays(self, layout: KernelMap) -> set[int]:
        """Where in the probes other waves may run too. With none, the original's order repeats."""
        return set()

    def _switch_at(self, layout: KernelMap, sites: Sites) -> frozenset[int]:
        if layout.name not in self._switch_points:
            starts = {layout.start_of(at) for at, instruction in sites.graph if is_switch_point(instruction)}
            self._switch_points[layout.name] = frozenset(starts | self.delays(layout))
        return self._switch_points[layout.name]


def survey(code: CodeObject, instrumenter: Instrumenter, options: EngineOptions) -> EngineResult:
    """Patches and runs nothing: the gaps are the kernels and sites that could not be watched."""
    target = prepare(code, instrumenter, options.kernels)
    tally = ResultBuilder(target.original, None)
    for kernel in target.original.select(options.kernels):
        sites = tally.sites(kernel)
        if sites is not None and sites.watched and target.map_of(kernel.name) is None:
            tally.gap(target.why_unpatched(kernel.name))
    return tally.survey(options.kernels)

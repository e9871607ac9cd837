"""The base of every patching engine's session: it patches and loads the object, and runs dispatches."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace

from cdna.codeobject import CodeObject
from cdna.device import Allocation, Capability, Completion, Device, Launch, Module, Schedule
from cdna.emulator import is_switch_point
from engines.engine import EngineOptions
from engines.faults import findings_of
from engines.findings import Finding
from engines.gaps import Gap, GapKind
from engines.patching.mapping import Added, in_original
from engines.patching.patched_object import prepare
from engines.patching.table import SlotTable
from engines.result import EngineResult
from engines.result_builder import ResultBuilder
from engines.sites import Sites
from patcher.manifest import KernelMap
from patcher.probes import Instrumenter


@dataclass(frozen=True)
class DispatchOutcome:
    """How a dispatch went, in terms of the original object."""

    completion: Completion
    faults: tuple[Finding, ...] = ()  # what the device itself found
    gaps: tuple[Gap, ...] = ()


class ProbedSession:
    """A subclass adds `dispatch`, which calls `run` and ends with `builder.add_dispatch`."""

    notes: tuple[str, ...] = ()  # the engine's blind spots, which every result states

    def __init__(
        self, instrumenter: Instrumenter, code: CodeObject, device: Device, options: EngineOptions
    ) -> None:
        self.device, self._options = device, options
        self.target = prepare(code, instrumenter, options.kernels)
        self.builder = ResultBuilder(self.target.original, device)
        if self.target.renewed:
            self.builder.add_note(
                "The object has the probes of an earlier wavesan, so its original was patched again for this "
                "run; `patcher apply` on the original saves that time."
            )
        if Capability.EVENTS not in device.capabilities:
            self.builder.add_note(
                "On a GPU, wavesan does not follow values, so unwritten memory, lanes that are off, "
                "divergent barriers and updates lost within a wave were not checked; the emulator checks "
                "them."
            )
        for note in self.notes:
            self.builder.add_note(note)
        self.module: Module = device.load(self.target.patched)
        self._table = SlotTable(device, self.module)
        self._switch_points: dict[str, frozenset[int]] = {}

    def probed_sites(self, launch: Launch) -> Sites | None:
        """None if the kernel has no probes."""
        return self.builder.sites(launch.kernel) if self.target.map_of(launch.kernel.name) else None

    def run(
        self,
        launch: Launch,
        schedule: Schedule,
        buffer: Allocation | None = None,
        interrupt: Callable[[], object] | None = None,
    ) -> DispatchOutcome:
        """Runs a launch of the original's kernel, or of its patched copy, whose probes get `buffer`."""
        name, device, module = launch.kernel.name, self.device, self.module
        layout, sites = self.target.map_of(name), self.builder.sites(launch.kernel)
        gaps = (
            [self.target.unpatched_gap(launch.kernel)]
            if layout is None and (sites is None or sites.watched)
            else []
        )
        if sites is not None and not sites.graph.blocks:
            gaps = [GapKind.UNPATCHED.gap(launch.kernel, cause="it has no code, as its body is unreachable.")]
        patched = replace(launch, kernel=self.target.patched.kernel(name))
        if buffer:
            device.mark_tool(buffer)
        is_scheduled = Capability.EVENTS in device.capabilities  # a GPU has no use for switch points
        with self._table.offer(buffer, schedule.peers) if layout else nullcontext() as offer:
            completion = device.dispatch(
                module,
                patched,
                schedule,
                switch_at=self._switch_at(layout, sites) if is_scheduled and layout and sites else None,
                probes=Added(layout) if layout else None,
                interrupt=interrupt,
                progress=self._options.progress,
                footprint=self._options.footprint,
            )
        own, broken = in_original(completion.faults, layout, buffer) if layout else (completion.faults, ())
        faults = tuple(findings_of(own, self.target.original, launch, device))
        gaps += broken
        if offer and buffer and offer.missed:
            gaps.append(GapKind.NO_TOOL_BUFFER.gap(launch.kernel, waves=offer.missed))
        return DispatchOutcome(completion, faults, tuple(gaps))

    def result(self) -> EngineResult:
        return self.builder.result()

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

"""Adds up the dispatches of one code object into an EngineResult, with the gaps in its coverage."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from cdna.codeobject import CodeObject, Kernel
from cdna.device import Completion, Device, Launch
from cdna.events import Space
from cdna.flow import FlowError
from cdna.isa import TARGETS
from engines.analysis import shared_program, shared_sites
from engines.communication import Communication, reads_flag
from engines.findings import Finding
from engines.gaps import Gap, GapKind
from engines.ordering import Conflict, DispatchInfo, OrderingModel, RaceResult
from engines.races import Explainer
from engines.result import Coverage, EngineResult, merge_findings, merge_schedules
from engines.sites import Class, Sites
from engines.wait_states import wait_state_findings, wait_state_gaps


@dataclass
class _KernelCoverage:
    kernel: Kernel
    sites: Sites | None  # None if the code cannot be followed
    communication: Communication
    dispatched: bool = False
    printed: bool = False
    executed: set[int] = field(default_factory=set)
    recorded: set[int] = field(default_factory=set)

    @property
    def watched(self) -> frozenset[int]:
        return frozenset(self.recorded) if self.sites is None else self.sites.watched

    @property
    def idleness(self) -> GapKind | None:
        """How the dispatches fell short of doing any work, if they did."""
        if self.sites is None or self.printed:
            return None
        accesses = {site.address for site in self.sites if site.touches_memory} - self.sites.kernarg_loads
        if accesses and not accesses & self.recorded:
            return GapKind.NO_ACCESS
        stores = {site.address for site in self.sites if site.kind in (Class.STORE, Class.ATOMIC)}
        return GapKind.NO_STORE if stores and not stores & self.recorded else None

    def gaps(self) -> Iterable[Gap]:
        if self.sites is None or not self.dispatched:
            return
        sites = self.sites
        for address in sorted(sites.unclassified & self.executed):
            yield GapKind.UNMODELLED_RAN.gap(
                self.kernel, instruction=sites.at[address].instruction, address=address
            )
        if self.idleness:
            yield self.idleness.gap(self.kernel)


class ResultBuilder:
    """`code` is the original object, and every address is one of its own."""

    def __init__(self, code: CodeObject, device: Device | None) -> None:
        self._code, self._device, self._program = code, device, shared_program(code)
        self._kernels: dict[str, _KernelCoverage] = {}
        self._findings: tuple[Finding, ...] = ()
        self._gaps: dict[Gap, None] = {}
        self._notes: dict[str, None] = {}
        self._totals = EngineResult()

    def sites(self, kernel: Kernel) -> Sites | None:
        """None if the kernel's code cannot be followed."""
        if kernel.name not in self._kernels:
            original = self._code.kernel(kernel.name)
            try:
                sites = shared_sites(self._program, kernel.name)
            except FlowError as error:
                sites = None
                self.add_note(
                    f"{error} Sites were counted as they ran, and no LDS read was taken for a poll."
                )
            self._kernels[kernel.name] = _KernelCoverage(original, sites, Communication.of(sites))
        return self._kernels[kernel.name].sites

    def communication(self, kernel: Kernel) -> Communication:
        self.sites(kernel)
        return self._kernels[kernel.name].communication

    def dispatch_info(self, launch: Launch) -> DispatchInfo:
        sites, descriptor = self.sites(launch.kernel), self._code.kernel(launch.kernel.name).descriptor
        listeners = [site for site in sites or () if reads_flag(site)]
        width, height, depth = launch.workgroups
        granule = TARGETS[self._code.target].lds_granule
        return DispatchInfo(
            workgroups=width * height * depth,
            waves=launch.waves_per_workgroup,
            lds_bytes=-(-(descriptor.group_segment_fixed_size + launch.lds) // granule) * granule,
            site_limit=max((span.stop for span in self._code.code_ranges), default=0),
            tgsplit=bool(descriptor.tg_split),
            polls=sites.polls if sites else frozenset(),
            seeds=sites.seeds if sites else frozenset(),
            volatile=sites.volatile if sites else frozenset(),
            writes=sites.writes if sites else (),
            consumers=lambda load: sites.consumers.of(load) if sites else None,
            is_update=lambda site: bool(sites and sites.updates.of(site)),
            global_flags=sites is None or any(site.may_touch_global for site in listeners),
            lds_flags=sites is None or any(site.may_touch_lds for site in listeners),
        )

    def model(self, launch: Launch) -> OrderingModel:
        return OrderingModel(self.dispatch_info(launch))

    def add_dispatch(
        self, launch: Launch, races: RaceResult, completion: Completion, dropped: int = 0
    ) -> None:
        """Counts one dispatch. A dispatch that did not finish is a gap."""
        explainer = Explainer(self._code, launch, self.sites(launch.kernel), self._device)
        conflicts = (each for each in races.conflicts if not self._is_runtimes(launch, each))
        self.add_findings(map(explainer.finding, conflicts))
        kernel = self._kernels[launch.kernel.name]
        kernel.dispatched = True
        kernel.printed |= bool(completion.printed)
        if kernel.communication.possible:
            kernel.communication.observe(races.recorded, completion.footprint or ())
        kernel.executed |= races.executed
        kernel.recorded |= races.recorded
        if kernel.sites:
            self.add_findings(wait_state_findings(kernel.sites, races.executed))
        else:
            self.add_gaps(wait_state_gaps(self._code, kernel.kernel))
        if self._has_heap(launch):
            self.add_note("An overflow from one block of device malloc into the next is not seen.")
        self.add_gaps(GapKind.MODEL_LIMIT.gap(launch.kernel, cause=loss) for loss in races.losses)
        if not completion.finished:
            self.add_gap(GapKind.UNFINISHED.gap(launch.kernel, reason=completion.reason))
        counts = EngineResult(
            coverage=Coverage(dispatches=1, records=races.records, dropped=dropped),
            wave_instructions=completion.wave_instructions,
            same_value_stores=races.same_value_stores,
        )
        self._totals = merge_schedules(self._totals, counts)

    def _has_heap(self, launch: Launch) -> bool:
        is_given = any(each.value_kind == "hidden_heap_v1" for each in launch.kernel.hidden_args)
        return is_given and any(each.name == "__ockl_dm_alloc" for each in self._code.functions)

    def _is_runtimes(self, launch: Launch, conflict: Conflict) -> bool:
        """printf and assert go through a buffer of the runtime's, whose host side no engine sees."""
        calls_host = any(each.value_kind == "hidden_hostcall_buffer" for each in launch.kernel.hidden_args)
        if not calls_host or conflict.space is not Space.GLOBAL or self._device is None:
            return False
        return self._device.find(conflict.address) is None

    def add_findings(self, findings: Iterable[Finding]) -> None:
        if new := list(findings):
            self._findings = merge_findings([*self._findings, *new])

    def add_gap(self, gap: Gap) -> None:
        self._gaps[gap] = None

    def add_gaps(self, gaps: Iterable[Gap]) -> None:
        self._gaps |= dict.fromkeys(gaps)

    def add_note(self, sentence: str) -> None:
        self._notes[sentence] = None

    def result(self) -> EngineResult:
        kernels = self._kernels.values()
        coverage = replace(
            self._totals.coverage,
            sites=sum(len(kernel.watched) for kernel in kernels),
            sites_executed=sum(len(kernel.watched & kernel.executed) for kernel in kernels),
        )
        return replace(
            self._totals,
            findings=self._findings,
            coverage=coverage,
            gaps=(*self._gaps, *(gap for kernel in kernels for gap in kernel.gaps())),
            notes=tuple(self._notes),
            worked=frozenset(each.kernel.name for each in kernels if each.dispatched and not each.idleness),
        )

    def analyze_static(self, names: Iterable[str]) -> EngineResult:
        """How many sites some kernels have, or all of them, and which cannot be watched. Nothing runs."""
        for kernel in self._code.select(names):
            sites = self.sites(kernel)
            if sites is None:
                self.add_gap(GapKind.UNKNOWN_FLOW.gap(kernel))
            for site in sites or ():
                if site.kind is Class.UNCLASSIFIED:
                    self.add_gap(GapKind.UNMODELLED.gap(kernel, instruction=site.instruction))
        return replace(self.result(), static=True)

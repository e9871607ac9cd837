"""The base of an instrumenter whose probes fill a report buffer."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

from cdna.codeobject import CodeObject
from cdna.device import Allocation, Device, Launch
from cdna.flow import Graph, Program
from engines.sites import Sites, discover, sites_in
from patcher.probes import Instrumentation


@dataclass(frozen=True)
class ReportingInstrumenter(ABC):
    """The host derives the buffer's layout from the sites. `trace_version` must therefore rise with any
    change to the probes, and also when discovery gives a site another role.
    """

    name: str
    trace_version: int

    @abstractmethod
    def place(self, sites: Sites) -> Instrumentation:
        """The probes for a kernel that has something to watch. May raise CannotInstrument."""

    @abstractmethod
    def blank_buffer(self, device: Device, launch: Launch, sites: Sites) -> Allocation:
        """For one dispatch, at the default settings."""

    def instrument(self, code: CodeObject, program: Program, graph: Graph) -> Instrumentation | None:
        sites = sites_in(program, graph)
        return replace(self.place(sites), sites=len(sites.watched)) if sites.watched else None

    def unattended_buffer(self, device: Device, launch: Launch, original: CodeObject) -> Allocation:
        return self.blank_buffer(device, launch, discover(original, original.kernel(launch.kernel.name)))

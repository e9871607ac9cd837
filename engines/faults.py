"""Turns the faults of an emulated dispatch into findings. A checker's fault supplies its own text."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, Self

from cdna.codeobject import CodeObject
from cdna.device import Allocation, Device, Dim3, Fault, Launch
from cdna.emulator import RanOffCode, Trap
from engines.findings import Access, Finding, FindingKind, Severity
from engines.locations import describe


class Blame(Enum):
    """Whose a fault is that an instruction of a probe had."""

    KERNEL = auto()
    PROBE = auto()
    NOBODY = auto()  # the probe read the kernel's operands, and met what the kernel then meets itself


class CheckerFault(Fault):
    """What a checker reports. It is a frozen dataclass."""

    def finding(self, explainer: FaultExplainer) -> Finding:
        raise NotImplementedError

    @property
    def sites(self) -> tuple[int, ...]:
        return (self.site,)

    def moved(self, original: Callable[[int], int]) -> Self:
        """The same fault at the addresses of a patched kernel's original."""
        return replace(self, site=original(self.site))

    def blame(self, probes: Container[int], tool_buffer: Allocation | None) -> Blame:
        return Blame.NOBODY if any(site in probes for site in self.sites) else Blame.KERNEL


@dataclass(frozen=True, kw_only=True)
class ValueFault(CheckerFault):
    """`site` uses a value that it must not, which the instruction at `origin` made."""

    origin: int

    @property
    def sites(self) -> tuple[int, ...]:
        return self.origin, self.site

    def moved(self, original: Callable[[int], int]) -> Self:
        return replace(self, site=original(self.site), origin=original(self.origin))


@dataclass(frozen=True)
class FaultExplainer:
    code: CodeObject
    launch: Launch
    device: Device | None

    def access(
        self, site: int, action: str, workgroup: Dim3 | None = None, wave: int | None = None
    ) -> Access:
        return describe(self.code, self.launch.kernel, site, action, workgroup, wave)

    def accesses(self, fault: CheckerFault, *actions: str) -> tuple[Access, ...]:
        """One for each of the fault's sites."""
        pairs = zip(fault.sites, actions, strict=True)
        return tuple(self.access(site, action, fault.workgroup, fault.wave) for site, action in pairs)

    def finding(self, fault: Fault, kind: FindingKind, message: str, **fields: Any) -> Finding:
        """An error at the fault's site, in a group with all of the same message, unless `fields` differ."""
        defaults: dict[str, Any] = {
            "severity": Severity.ERROR,
            "group": f"{self.launch.kernel.name}: {message}",
            "accesses": (self.access(fault.site, "at", fault.workgroup, fault.wave),),
        }
        return Finding(kind=kind, message=message, count=fault.count, **defaults | fields)


def findings_of(
    faults: Iterable[Fault], code: CodeObject, launch: Launch, device: Device | None
) -> list[Finding]:
    """A missing instruction and a spent budget are no findings: they only leave the dispatch unfinished."""
    explainer = FaultExplainer(code, launch, device)
    return [finding for fault in faults if (finding := _finding(fault, explainer))]


def _finding(fault: Fault, explainer: FaultExplainer) -> Finding | None:
    match fault:
        case CheckerFault():
            return fault.finding(explainer)
        case RanOffCode():
            message = "Control goes on from here to an address that holds no code."
            return explainer.finding(fault, FindingKind.OUT_OF_BOUNDS, message, space="code")
        case Trap():
            message = f"The wave trapped with code {fault.code}, as for a failed assert or an abort."
            message += f" It said: {fault.message}" if fault.message else ""
            return explainer.finding(fault, FindingKind.TRAP, message)
    return None

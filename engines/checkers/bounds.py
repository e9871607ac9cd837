"""Finds accesses outside an allocation, a lane's scratch, the workgroup's LDS or the kernel's registers."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from cdna.device import Allocation, Fault
from cdna.emulator.core.layout import SCRATCH, ResidentWave, Step
from cdna.emulator.observer import Observer, Reported, RunningDispatch
from cdna.events import Space
from cdna.isa import access_of, registers
from cdna.isa.memory import MemoryOperation
from cdna.native import inline, u32, u64
from engines.faults import Blame, CheckerFault, FaultExplainer
from engines.findings import Bytes, Finding, FindingKind, Severity
from engines.races import bytes_at

_REGISTER = SCRATCH + 1  # the other kinds of report are the spaces


@dataclass(frozen=True, kw_only=True)
class OutOfBounds(CheckerFault):
    space: Literal["global", "scratch"]
    address: int  # for scratch, from the start of the lane's own
    size: int
    writes: bool
    allocation: Allocation | None = None  # the nearest, if one is near
    read_only: bool = False  # the address is in `allocation`, which may not be written

    def finding(self, explainer: FaultExplainer) -> Finding:
        action, near = "write" if self.writes else "read", self.allocation
        memory = Bytes(buffer=None, start=self.address, size=self.size)
        if self.space == "scratch":
            message = f"The {action} lies outside the lane's scratch memory."
        elif near is None:
            message = f"The {action} is to {'a null pointer' if self.address < 1 << 16 else 'no allocation'}."
        elif self.read_only:
            memory = bytes_at(explainer.device, self.address, self.size)
            message = f"The write is to {near.name or 'memory'}, which is read-only."
        else:
            memory = Bytes(buffer=near.name or None, start=self.address - near.address, size=self.size)
            side = "before the start" if self.address < near.address else "past the end"
            message = f"The {action} lies {side} of {near.name or 'a buffer'}, which has {near.size:,} bytes."
        accesses = explainer.accesses(self, action)
        return explainer.finding(
            self, FindingKind.OUT_OF_BOUNDS, message, space=self.space, accesses=accesses, bytes=memory
        )

    def blame(self, probes: Container[int], tool_buffer: Allocation | None) -> Blame:
        if self.site in probes and self.writes and tool_buffer and self.allocation == tool_buffer:
            return Blame.PROBE
        return super().blame(probes, tool_buffer)


@dataclass(frozen=True, kw_only=True)
class LdsOutOfRange(CheckerFault):
    address: int
    size: int
    limit: int  # the workgroup's static and dynamic LDS

    def finding(self, explainer: FaultExplainer) -> Finding:
        message = (
            f"The access lies beyond the workgroup's {self.limit:,} bytes of LDS, "
            "where a read gives 0 and a write is dropped."
        )
        memory = Bytes(buffer=None, start=self.address, size=self.size)
        return explainer.finding(
            self, FindingKind.OUT_OF_BOUNDS, message, space="lds", bytes=memory, severity=Severity.WARNING
        )


@dataclass(frozen=True, kw_only=True)
class RegisterOutOfRange(CheckerFault):
    register: str

    def finding(self, explainer: FaultExplainer) -> Finding:
        message = f"The kernel's descriptor does not allocate {self.register}."
        return explainer.finding(self, FindingKind.OUT_OF_BOUNDS, message, space="register")

    def blame(self, probes: Container[int], tool_buffer: Allocation | None) -> Blame:
        return Blame.PROBE if self.site in probes else Blame.KERNEL


class _Bounds(Observer):
    @inline
    def bad_address(
        self, slot: ResidentWave, step: Step, space: int, lanes: u64, first: u64, width: u32
    ) -> None:
        self.handle.report(slot, space, step.site, detail=first, size=width)

    @inline
    def bad_register(self, slot: ResidentWave, step: Step, register: u32) -> None:
        self.handle.report(slot, _REGISTER, step.site, detail=register)

    def faults(self, reported: Sequence[Reported], run: RunningDispatch) -> Iterable[Fault]:
        return (_fault(each, run) for each in reported)


def _fault(seen: Reported, run: RunningDispatch) -> Fault:
    if seen.kind == _REGISTER:
        return seen.to(RegisterOutOfRange, register=registers.name(seen.detail))
    address, size = seen.detail, seen.size
    if seen.kind == Space.LDS:
        return seen.to(LdsOutOfRange, address=address, size=size, limit=run.dispatch.lds_size)
    access = access_of(run.program.instructions[seen.site])
    writes = access is not None and access.operation is not MemoryOperation.LOAD
    if seen.kind == SCRATCH:
        return seen.to(OutOfBounds, space="scratch", address=address, size=size, writes=writes)
    block = run.memory.find(address)
    sections = block.sections if block and writes else ()
    return seen.to(
        OutOfBounds,
        space="global",
        address=address,
        size=size,
        writes=writes,
        allocation=run.memory.nearest(address),
        read_only=any(each.start <= address < each.end and not each.writable for each in sections),
    )


CHECKER = _Bounds()

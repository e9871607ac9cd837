"""Finds accesses outside an allocation, a lane's scratch or the kernel's registers."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from cdna import native
from cdna.device import Allocation, Fault
from cdna.emulator.core.lanes import offsets_of
from cdna.emulator.core.layout import SCRATCH, ResidentWave, Span, Step
from cdna.emulator.observer import Handle, Observer, Reported, RunningDispatch
from cdna.emulator.state import Row
from cdna.events import Space
from cdna.isa import Instruction, access_of, registers
from cdna.isa.memory import Atomic, MemoryOperation
from cdna.native import Ptr, Struct, function, inline, u32, u64
from engines.checkers.original import original_kernel
from engines.checkers.provenance.pointers import Pointers
from engines.faults import Blame, CheckerFault, FaultExplainer
from engines.findings import Bytes, Finding, FindingKind
from engines.races import bytes_at
from engines.sites import Class, Role, Site

_REGISTER = SCRATCH + 1  # the lower kinds of report are the spaces
_OVERHANG = SCRATCH + 2  # a dword reaches past its allocation's end, and leaves those bytes as they are
_NARROWABLE = (Atomic.COMPARE_SWAP, Atomic.AND, Atomic.OR, Atomic.XOR)


@dataclass(frozen=True, kw_only=True)
class OutOfBounds(CheckerFault):
    space: Literal["global", "scratch"]
    address: int  # for scratch, from the start of the lane's own
    size: int
    writes: bool
    allocation: Allocation | None = None  # that its pointer came from, or else the nearest, if one is near
    lands_in: Allocation | None = None  # another allocation, which holds the address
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
            message = f"The {action} lies {side} of {near.name or 'a buffer'}, which has {near.size:,} bytes"
            message += f", and lands in {self.lands_in.name or 'another buffer'}." if self.lands_in else "."
        accesses = explainer.accesses(self, action)
        return explainer.finding(
            self, FindingKind.OUT_OF_BOUNDS, message, space=self.space, accesses=accesses, bytes=memory
        )

    def blame(self, probes: Container[int], tool_buffer: Allocation | None) -> Blame:
        if self.site in probes and self.writes and tool_buffer and self.allocation == tool_buffer:
            return Blame.PROBE
        return super().blame(probes, tool_buffer)


@dataclass(frozen=True, kw_only=True)
class RegisterOutOfRange(CheckerFault):
    register: str

    def finding(self, explainer: FaultExplainer) -> Finding:
        message = f"The kernel's descriptor does not allocate {self.register}."
        return explainer.finding(self, FindingKind.OUT_OF_BOUNDS, message, space="register")

    def blame(self, probes: Container[int], tool_buffer: Allocation | None) -> Blame:
        return Blame.PROBE if self.site in probes else Blame.KERNEL


class _Overhang(Struct):
    beyond: u32  # the rest of an allocation's last dword, before an atomic


_HANDLE: Handle[Any, Any, _Overhang] = Handle(thread_record=_Overhang)


def _beyond_end(span: Span) -> u32:
    return u32(native.load(u32, span.region.end & ~3)) >> 8 * u32(span.region.end & 3)


@function
def _find_overhang(slot: ResidentWave, step: Step, span: Span, lanes: u64) -> None:
    if over := native.pack(u64(span.offsets) + (span.base + span.width) > span.region.end) & lanes:
        address = span.base + offsets_of(span)[native.trailing_zeros(over)]
        changes = step.atomic and _HANDLE.thread(slot.thread).beyond != _beyond_end(span)
        kind = u32(Space.GLOBAL) if changes or address & 3 else u32(_OVERHANG)
        _HANDLE.report(slot, kind, step.site, detail=address, size=span.width)


class _Bounds(Observer):
    @inline
    def bad_address(
        self, slot: ResidentWave, step: Step, space: int, lanes: u64, first: u64, width: u32
    ) -> None:
        if space != Space.LDS:  # which `dropped` checks
            self.handle.report(slot, space, step.site, detail=first, size=width)

    @inline
    def access(
        self, slot: ResidentWave, step: Step, span: Span, lanes: u64, effect: u32, rows: Ptr[Row]
    ) -> None:
        if span.space == Space.GLOBAL and native.unlikely(span.region.end & 3):
            _find_overhang(slot, step, span, lanes)

    @inline
    def before_atomic(self, slot: ResidentWave, step: Step, span: Span, update: Any) -> None:
        if span.space == Space.GLOBAL and native.unlikely(span.region.end & 3):
            _HANDLE.thread(slot.thread).beyond = _beyond_end(span)

    @inline
    def bad_register(self, slot: ResidentWave, step: Step, register: u32) -> None:
        self.handle.report(slot, _REGISTER, step.site, detail=register)

    def faults(self, reported: Sequence[Reported], run: RunningDispatch) -> Iterable[Fault]:
        narrow = {each.detail for each in reported if each.kind == _OVERHANG and _is_narrow_atomic(each, run)}
        return (
            _fault(each, run)
            for each in reported
            if each.kind != _OVERHANG or not _serves_atomic(each, narrow, run)
        )


def is_narrow_atomic(instruction: Instruction) -> bool:
    """There are no atomics of 8 or 16 bits, so compilers use these on the dword around the element."""
    access = access_of(instruction)
    return access is not None and (access.atomic in _NARROWABLE or access.element.startswith("pk_"))


def serves_narrow_atomic(site: Site, is_updated: bool) -> bool:
    """Whether an overhang is such an atomic, or the read that starts its loop of compare-exchanges.

    `is_updated` says that such an atomic has the same overhang.
    """
    if site.kind is Class.LOAD:
        return site.role is Role.SEED or (site.role is Role.FLAG and is_updated)
    return is_narrow_atomic(site.instruction)


def _is_narrow_atomic(seen: Reported, run: RunningDispatch) -> bool:
    return is_narrow_atomic(run.program.instructions[seen.site])


def _serves_atomic(seen: Reported, narrow: Container[int], run: RunningDispatch) -> bool:
    kernel = original_kernel(run.program)
    site = kernel.site_at(seen.site) if kernel else None
    return serves_narrow_atomic(site, seen.detail in narrow) if site else _is_narrow_atomic(seen, run)


def _fault(seen: Reported, run: RunningDispatch) -> Fault:
    if seen.kind == _REGISTER:
        return seen.to(RegisterOutOfRange, register=registers.name(seen.detail))
    address, size = seen.detail, seen.size
    if seen.kind == SCRATCH:
        return seen.to(OutOfBounds, space="scratch", address=address, size=size, writes=_writes(seen, run))
    block = run.memory.find(address)
    sections = block.sections if block and _writes(seen, run) else ()
    if block and any(each.start <= address < each.end and not each.writable for each in sections):
        return replace(out_of_bounds(seen, run, block.allocation), read_only=True)
    return out_of_bounds(
        seen, run, Pointers(run).source_of(seen.site, address) or run.memory.nearest(address)
    )


def _writes(seen: Reported, run: RunningDispatch) -> bool:
    access = access_of(run.program.instructions[seen.site])
    return access is not None and access.operation is not MemoryOperation.LOAD


def out_of_bounds(
    seen: Reported, run: RunningDispatch, source: Allocation | None, lands_in: Allocation | None = None
) -> OutOfBounds:
    """For a report whose `detail` is a global address."""
    fields = {"address": seen.detail, "size": seen.size, "allocation": source, "lands_in": lands_in}
    return seen.to(OutOfBounds, space="global", writes=_writes(seen, run), **fields)


CHECKER = _Bounds(_HANDLE)

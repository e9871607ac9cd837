"""Finds accesses that the hardware drops in silence: past the end of LDS, or at a buffer offset that wrapped.

Such a store is lost, which is an error. Such a load gives 0, which is an error only if the value is used,
since kernels read ahead, and read around edges and then select. The same holds for the bytes past an
allocation's end that an aligned scalar load takes along, because compilers widen such loads.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cdna import native
from cdna.device import Allocation, Fault
from cdna.emulator.core.addressing import buffer_base
from cdna.emulator.core.layout import ResidentWave, Span, Step
from cdna.emulator.observer import Handle, KernelCode, Observer, Reported, RunningDispatch
from cdna.emulator.state import Row
from cdna.events import Space
from cdna.isa import Instruction, access_of
from cdna.isa.memory import AddressMode
from cdna.native import Ptr, Vector, function, inline, u32, u64
from engines.checkers import poison
from engines.checkers.masks import is_mask
from engines.checkers.original import original_kernel
from engines.faults import FaultExplainer, ValueFault
from engines.findings import Bytes, Finding, FindingKind
from engines.sites import Class, Role

_SIGN = 1 << 31  # also the offset with which compilers switch a lane off
_UNBOUNDED = _SIGN - (1 << 20)  # a descriptor with so many bytes is not meant to check the range
_NEGATIVE = 3 << 30  # in one that is, only offsets from here on are taken for negative ones
_LDS_MASK = 1 << 18  # no LDS is as large
_LOWEST_MASK = 1 << 28  # an index with which a lane is switched off, before it is scaled

# A kind of report is _LDS, _BUFFER or _WIDENED, plus a poison.Use or _LOST.
_LDS, _BUFFER, _WIDENED, _LOST = 0, 8, 16, 7
_BASE = 24  # and this one gives a buffer's address and scalar offset

_WHOLE = (Role.KERNARG, Role.SEED)

_HANDLE: Handle[Any, Any, Any] = Handle()
_SOURCES = {kind: poison.Source(_HANDLE, kind) for kind in (_LDS, _BUFFER, _WIDENED)}


@dataclass(frozen=True, kw_only=True)
class _Dropped(ValueFault):
    """`origin` is the access. For a store, so is `site`."""

    offset: int
    size: int
    use: poison.Use | None  # None for a store

    def _finding(self, explainer: FaultExplainer, where: str, space: str, memory: Bytes) -> Finding:
        access, use = explainer.accesses(self, "write" if self.use is None else "read", "use")
        outcome = (
            "so it is dropped" if self.use is None else f"so it gives 0, and that reaches {self.use.phrase}"
        )
        return explainer.finding(
            self,
            FindingKind.OUT_OF_BOUNDS,
            f"The {access.action} {where}, {outcome}.",
            space=space,
            accesses=(access,) if self.use is None else (access, use),
            bytes=memory,
        )


@dataclass(frozen=True, kw_only=True)
class LdsOutOfRange(_Dropped):
    limit: int  # the workgroup's static and dynamic LDS

    def finding(self, explainer: FaultExplainer) -> Finding:
        memory = Bytes(buffer=None, start=self.offset, size=self.size)
        return self._finding(
            explainer, f"lies beyond the workgroup's {self.limit:,} bytes of LDS", "lds", memory
        )


@dataclass(frozen=True, kw_only=True)
class WrappedOffset(_Dropped):
    base: int  # the address in the buffer's descriptor
    allocation: Allocation | None

    def finding(self, explainer: FaultExplainer) -> Finding:
        is_negative, name = self.offset >= _NEGATIVE, self.allocation and self.allocation.name
        offset = self.offset - (is_negative << 32)
        start = self.base + offset - (self.allocation.address if self.allocation and name else 0)
        cause = "a negative offset" if is_negative else "an offset that has passed 2 GiB and needs 64 bits"
        where = f"has {cause} into {name or 'a buffer'}, and fails the range check"
        return self._finding(
            explainer, where, "global", Bytes(buffer=name or None, start=start, size=self.size)
        )


@dataclass(frozen=True, kw_only=True)
class WidenedLoad(_Dropped):
    allocation: Allocation

    def finding(self, explainer: FaultExplainer) -> Finding:
        name, size = self.allocation.name, self.allocation.size
        memory = Bytes(buffer=name or None, start=self.offset - self.allocation.address, size=self.size)
        where = f"runs past the end of {name or 'a buffer'}, which has {size:,} bytes"
        return self._finding(explainer, where, "global", memory)


@function
def _drop_excess(slot: ResidentWave, step: Step, span: Span) -> None:
    origin = _SOURCES[_WIDENED].origin(slot, step.site, span.base, step.width)
    for row in range(span.width >> 2, step.results):
        kept = 8 * (span.width & 3) if row == span.width >> 2 else u32(0)
        poison.mark_rows(slot, step, row, u64(1), u32(0xFFFFFFFF) << kept, origin)


@inline
def _drop(slot: ResidentWave, step: Step, kind: int, lanes: u64, offset: u64, is_store: Any) -> None:
    if is_store:
        _HANDLE.report(slot, kind + _LOST, step.site, step.site, offset, slot.thread.span.width)
    else:
        poison.mark_loaded(slot, step, _SOURCES[kind], lanes, offset)


@function
def _drop_wrapped(slot: ResidentWave, step: Step, lanes: u64, offset: u64, scalar_offset: u64) -> None:
    _HANDLE.report(slot, _BASE, step.site, 0, buffer_base(slot.wave, step), scalar_offset)
    _drop(slot, step, _BUFFER, lanes, offset, step.stored)


class _DroppedAccesses(Observer):
    def select(self, program: KernelCode, found: Mapping[int, Instruction]) -> Mapping[int, int]:
        """The scalar loads, apart from those of arguments: poison there would slow every wave down.

        Nor the read that starts a loop of compare-exchanges, which takes a narrow element's whole dword.
        """
        kernel = original_kernel(program)
        if kernel is None:
            return {}
        loads = (site for site in kernel.sites if site.kind is Class.LOAD and site.role not in _WHOLE)
        scalar = (site.address for site in loads if site.access and site.access.mode is AddressMode.SCALAR)
        return dict.fromkeys(found.keys() & map(kernel.running, scalar), 1)

    @inline
    def access(
        self, slot: ResidentWave, step: Step, span: Span, lanes: u64, effect: u32, rows: Ptr[Row]
    ) -> None:
        if native.unlikely(_HANDLE.is_tagged(step)) and span.width < step.width:
            _drop_excess(slot, step, span)

    @inline
    def bad_address(
        self, slot: ResidentWave, step: Step, space: int, lanes: u64, first: u64, width: u32
    ) -> None:
        if space == Space.LDS and not step.probe:
            _drop(slot, step, _LDS, lanes, first, step.stored | step.atomic | step.to_lds)

    @inline
    def failed_range_check(
        self, slot: ResidentWave, step: Step, lanes: u64, offsets: Vector, scalar_offset: u64, records: u32
    ) -> None:
        # The usual masks need no look at the code. -1 is no multiple of the width, so it was not computed.
        given = offsets - u32(step.offset)
        lanes &= native.pack(given != _SIGN)
        if lanes and records and scalar_offset != _SIGN and not step.probe:
            totals: Vector = u64(offsets) + scalar_offset
            lanes &= native.pack(totals >= (u64(_SIGN) if _UNBOUNDED <= records <= _SIGN else u64(_NEGATIVE)))
            lanes &= native.pack(given != 0xFFFFFFFF) if step.width > 1 else lanes
            if native.unlikely(lanes):
                _drop_wrapped(slot, step, lanes, totals[native.trailing_zeros(lanes)], scalar_offset)

    def faults(self, reported: Sequence[Reported], run: RunningDispatch) -> Iterable[Fault]:
        bases = {each.site: each for each in reported if each.kind == _BASE}
        first_uses = {(each.other, each.kind // 8): each for each in reversed(reported) if each.kind != _BASE}
        for seen in first_uses.values():
            if seen.kind < _BUFFER:
                yield from _past_lds(seen, run)
            elif seen.kind < _WIDENED:
                yield from _wrapped(seen, bases[seen.other], run)
            elif block := run.memory.find(seen.detail):
                yield seen.to(WidenedLoad, allocation=block.allocation, **_fields(seen))


def _fields(seen: Reported) -> dict[str, Any]:
    use = None if seen.kind % 8 == _LOST else poison.Use(seen.kind % 8)
    return {"origin": seen.other, "offset": seen.detail, "size": seen.size, "use": use}


def _immediates(seen: Reported, run: RunningDispatch) -> list[int]:
    access = access_of(run.program.instructions[seen.other])
    return [access.offset + piece.offset for piece in access.pieces] if access else []


def _past_lds(seen: Reported, run: RunningDispatch) -> Iterator[Fault]:
    given = (seen.detail - each for each in _immediates(seen, run))
    if not any(is_mask(run, seen.other, "vaddr", value, _LDS_MASK) for value in given):
        yield seen.to(LdsOutOfRange, limit=run.dispatch.lds_size, **_fields(seen))


def _wrapped(seen: Reported, buffer: Reported, run: RunningDispatch) -> Iterator[Fault]:
    kernel = original_kernel(run.program)
    if kernel and kernel.layout and kernel.site_at(seen.other) is None:
        return  # probes switch lanes off with such offsets
    base, scalar, block = buffer.detail, buffer.size, run.memory.find(buffer.detail)
    given = {"soffset": scalar, "vaddr": seen.detail - scalar - sum(_immediates(seen, run))}
    if not any(is_mask(run, seen.other, role, value, _LOWEST_MASK) for role, value in given.items()):
        yield seen.to(
            WrappedOffset, base=base, allocation=block.allocation if block else None, **_fields(seen)
        )


CHECKER = _DroppedAccesses(_HANDLE)

"""Finds stores that stay inside an allocation, but leave every view of it that the kernel was given."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from cdna import native
from cdna.device import Allocation, Fault
from cdna.emulator.core.lanes import offsets_of
from cdna.emulator.core.layout import ResidentWave, Span, Step
from cdna.emulator.observer import Observer, Reported, RunningDispatch
from cdna.emulator.state import Row
from cdna.events import Effect, Space
from cdna.native import Ptr, boolean, function, inline, u32, u64
from engines.faults import CheckerFault, FaultExplainer
from engines.findings import Bytes, Finding, FindingKind


class StridedView(Protocol):
    """Runs of `run` bytes, repeated along `axes` of (stride, count). Each stride spans all the later axes."""

    @property
    def address(self) -> int: ...

    @property
    def run(self) -> int: ...

    @property
    def axes(self) -> Sequence[tuple[int, int]]: ...


def pack_views(views: Iterable[StridedView]) -> "array[int]":
    """For `Emulator.annotate`. Each view is its address, run, number of axes and axes; a 0 ends them."""
    words = array("Q")
    for view in views:
        words.extend((view.address, view.run, len(view.axes), *(word for axis in view.axes for word in axis)))
    words.append(0)
    return words


@dataclass(frozen=True, kw_only=True)
class OutsideView(CheckerFault):
    allocation: Allocation
    address: int
    size: int

    def finding(self, explainer: FaultExplainer) -> Finding:
        name = self.allocation.name
        return explainer.finding(
            self,
            FindingKind.OUT_OF_BOUNDS,
            f"The write lies outside {name}, in a part of the same storage that the kernel was not given.",
            space="global",
            accesses=explainer.accesses(self, "write"),
            bytes=Bytes(buffer=name, start=self.address - self.allocation.address, size=self.size),
        )


@function
def _bytes_inside(views: Ptr[u64], address: u64) -> u64:
    """How many bytes from an address on lie in one run of a view."""
    while views[0]:
        offset, axes = address - views[0], views[2]
        for axis in range(axes):
            stride = views[3 + 2 * axis]
            offset -= min(offset // stride, views[4 + 2 * axis] - 1) * stride
        if offset < views[1]:
            return views[1] - offset
        views += 3 + 2 * axes
    return u64(0)


@function
def _first_outside(span: Span, lanes: u64, atomic: boolean) -> u64:
    """The address of the first lane that leaves the views, or 0.

    An atomic on one or two bytes is made on their whole dword, so any part of it will do.
    """
    while lanes:
        address = span.base + offsets_of(span)[native.trailing_zeros(lanes)]
        lanes &= lanes - 1
        done, inside = u64(0), u64(0)
        while done < span.width:
            length = _bytes_inside(span.region.views, address + done)
            inside, done = inside + min(length, span.width - done), done + max(length, 1)
        if inside == 0 or (inside < span.width and not atomic):
            return address
    return u64(0)


class _ViewBounds(Observer):
    @inline
    def access(
        self, slot: ResidentWave, step: Step, span: Span, lanes: u64, effect: u32, rows: Ptr[Row]
    ) -> None:
        if effect != Effect.LOAD and span.space == Space.GLOBAL and span.region.views:
            address = _first_outside(span, lanes, effect != Effect.STORE)
            if address:
                self.handle.report(slot, 0, step.site, detail=address, size=span.width)

    def faults(self, reported: Sequence[Reported], run: RunningDispatch) -> Iterable[Fault]:
        for each in reported:
            if block := run.memory.find(each.detail):
                yield each.to(OutsideView, allocation=block.allocation, address=each.detail, size=each.size)


CHECKER = _ViewBounds()

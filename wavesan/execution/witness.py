"""Searches for a legal schedule under which a finding changes what a launch writes."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import takewhile
from shlex import quote
from typing import Any

import numpy as np

from cdna.codeobject import CodeObject
from cdna.device import STEERING, Allocation, Completion, Device, KernelSite, Launch, Schedule, Stop
from cdna.flow import FlowError
from engines.findings import Ending, Finding, Missing, Witness
from engines.locations import address_of
from engines.sites import Class, Role, Sites, discover
from wavesan.execution.launch_context import LaunchNames
from wavesan.execution.orders import undo
from wavesan.execution.steering import ways_to_steer
from wavesan.launch.arrays import Array, dtype_of

Writes = tuple[tuple[int, bytes], ...]  # the address and the new contents of each range

_FEWEST_SEEDS, _MOST_SEEDS = 4, 16  # for each way of steering; the rest only while the search has cost little
_SPARE_INSTRUCTIONS, _COST_OF_A_RUN = 1 << 23, 1 << 14
_STEADY_SEEDS, _STEADY_SITES = 8, 8  # of the runs that show which elements depend on the order of atomics
# A wrong value can make a kernel loop for ever. A run gets this long, and this many times the usual time.
_GRACE_SECONDS, _SLOWDOWN = 20, 100
_EXPONENT = 0x7F800000
_ENDINGS = {None: Ending.FINISHED, Stop.HANG: Ending.HANG, Stop.TRAP: Ending.TRAP}


@dataclass(frozen=True)
class _Run:
    writes: Writes
    ending: Ending | None  # None if it was cut short
    sync_order: int = field(compare=False)


@dataclass(frozen=True)
class _Output:
    allocation: Allocation
    span: range  # of bytes, from the first element that some run wrote to the last
    dtype: np.dtype[Any]
    is_typed: bool


class WitnessSearch:
    """Memory must be as the launch first found it, and is left so. `dispatch` runs the launch unchecked."""

    def __init__(
        self,
        device: Device,
        code: CodeObject,
        launch: Launch,
        names: LaunchNames,
        usual: Schedule,
        dispatch: Callable[[Schedule], Completion],
        findings: Iterable[Finding] = (),
    ) -> None:
        self._device, self._code, self._launch, self._names = device, code, launch, names
        self._usual, self._dispatch = usual, dispatch
        self._sites = _discover(code, launch)
        self._rounds = self._sites is None or any(site.kind is Class.ATOMIC for site in self._sites)
        racing = (
            address_of(code, at) for it in findings if it.missing is Missing.ATOMICITY for at in it.accesses
        )
        self._sync_sites = frozenset(_order_sensitive(self._sites, racing)) if self._sites else frozenset()
        self._seconds: float | None = None
        self._spent = 0
        self._runs: dict[Schedule, _Run] = {}
        self.witness_under = cache(self._compare)

    def search(self, finding: Finding, *, hostile: bool) -> tuple[Witness | None, int]:
        """The witness, if any, and how many schedules were tried. `hostile` is how the finding showed."""
        ways = ways_to_steer(finding, self._code, self._sites, replace(self._usual, hostile=hostile))
        tries = 0
        for schedule in self._seeded(ways):
            tries += 1
            if witness := self.witness_under(schedule):
                return witness, tries
        return None, tries

    def _seeded(self, ways: list[Schedule]) -> Iterator[Schedule]:
        """Steered values come first in the usual order of waves, if they come first at all."""
        yield from takewhile(lambda way: way.steers_values, ways)
        for index in range(1, _MOST_SEEDS + 1):
            if index > _FEWEST_SEEDS and self._spent > _SPARE_INSTRUCTIONS:
                return
            yield from (replace(way, seed=way.seed + index) for way in ways)

    def _run(self, schedule: Schedule) -> _Run:
        if schedule not in self._runs:
            self._runs[schedule] = self._run_once(replace(schedule, sync_sites=self._sync_sites))
        return self._runs[schedule]

    def _run_once(self, schedule: Schedule) -> _Run:
        start = time.monotonic()
        completion = self._dispatch(replace(schedule, undoable=True, seconds=self._seconds))
        self._seconds = self._seconds or _GRACE_SECONDS + _SLOWDOWN * (time.monotonic() - start)
        self._spent += completion.wave_instructions + _COST_OF_A_RUN
        before = completion.overwritten or ()
        writes = tuple((address, self._device.read(address, len(data))) for address, data in before)
        undo(self._device, completion)
        return _Run(writes, _ENDINGS.get(completion.stop), completion.sync_order)

    def _compare(self, schedule: Schedule) -> Witness | None:
        usual, other = self._run(self._usual), self._run(schedule)
        if not (usual.ending and other.ending) or Ending.FINISHED not in (usual.ending, other.ending):
            return None
        for output in self._outputs((*usual.writes, *other.writes)) if usual != other else ():
            first, second = self._values(output, usual), self._values(output, other)
            differs = ~_same(first, second, roughly=False)
            if differs.any() and usual.ending is other.ending:
                differs &= self._by_the_fault(output, schedule)
            if differs.any():
                at, size = int(differs.argmax()), output.dtype.itemsize
                offset = output.span.start + at * size
                array = self._names.array_in(output.allocation, offset)
                return Witness(
                    buffer=output.allocation.name,
                    index=offset // size,
                    values=(_plain(first[at]), _plain(second[at])),
                    reproduce=_flags(schedule),
                    element=f"{array.name}[{(output.allocation.address + offset - array.address) // size}]",
                    endings=(usual.ending, other.ending),
                )
        return None

    def _by_the_fault(self, output: _Output, schedule: Schedule) -> Array:
        """The elements whose change cannot be put down to another order of atomics."""
        usual, other = (self._values(output, self._run(each)) for each in (self._usual, schedule))
        if schedule.steers_values:  # with the same order of waves, the steered values are all that differs
            twin = self._run(replace(schedule, late=None, stale=None, winner=None))
            return ~_same(self._values(output, twin), other, roughly=False)
        differs = ~self._alike(output, usual, other)
        if not differs.any() or (
            self._sites and self._run(schedule).sync_order == self._run(self._usual).sync_order
        ):
            return differs
        shown = self._steady(output)
        for run in self._runs.values() if self._sites else ():
            if run.ending is Ending.FINISHED and run.sync_order == self._run(schedule).sync_order:
                shown |= ~self._alike(output, self._values(output, run), other)
        return differs & shown

    def _outputs(self, writes: Writes) -> Iterator[_Output]:
        ranges: dict[Allocation, list[int]] = {}
        for address, data in sorted(writes):
            if allocation := self._device.find(address):
                offset = address - allocation.address
                ranges.setdefault(allocation, []).extend((offset, offset + len(data)))
        for allocation, ends in ranges.items():
            element = self._names.array_in(allocation, min(ends)).element
            unknown = np.dtype(np.uint8 if element or allocation.size % 4 else np.uint32)
            dtype = dtype_of(element) if element and element.bits >= 8 else unknown  # as `--save` does
            size = dtype.itemsize
            stop = min(-(-max(ends) // size), allocation.size // size) * size
            yield _Output(allocation, range(min(ends) // size * size, stop), dtype, element is not None)

    def _steady(self, output: _Output) -> Array:
        """The elements that stay alike in other orders of the atomics: seeded ones, and extreme ones."""
        sites = [KernelSite(self._launch.kernel.name, site) for site in sorted(self._sync_sites)]
        delays = [None] * _STEADY_SEEDS + [
            site for site in sites[:_STEADY_SITES] for _ in range(_FEWEST_SEEDS)
        ]
        usual = self._values(output, self._run(self._usual))
        steady = np.ones(usual.shape, bool)
        for index, delay in enumerate(delays):
            run = self._run(replace(self._usual, seed=self._usual.seed + index, delay=delay))
            steady &= self._alike(output, usual, self._values(output, run))
        return steady

    def _alike(self, output: _Output, first: Array, second: Array) -> Array:
        """Atomics may add floats in another order. Memory of an unknown type may hold floats too."""
        same = _same(first, second, roughly=self._rounds)
        if self._rounds and not output.is_typed and first.dtype == np.uint32:
            normal = (first & _EXPONENT != 0) & (second & _EXPONENT != 0)
            same |= normal & _same(first.view(np.float32), second.view(np.float32), roughly=True)
        return same

    def _values(self, output: _Output, run: _Run) -> Array:
        start = output.allocation.address + output.span.start
        data = bytearray(self._device.read(start, len(output.span)))
        for address, written in run.writes:
            if 0 <= address - start < len(data):
                piece = written[: len(data) - (address - start)]
                data[address - start : address - start + len(piece)] = piece
        return np.frombuffer(data, output.dtype)


def _discover(code: CodeObject, launch: Launch) -> Sites | None:
    try:
        return discover(code, launch.kernel)
    except FlowError:
        return None


def _order_sensitive(sites: Sites, racing: Iterable[int]) -> Iterator[int]:
    """The accesses whose order can show in more than rounding, with no race.

    A `volatile` update looks like a flag, but if it is among the `racing` accesses, its order is the race.
    """
    lost = {half for at in racing if (it := sites.updates.of(at)) for half in (it.load, it.store)}
    for site in sites:
        if site.role in (Role.FLAG, Role.POLL) and site.address not in lost:
            replaces = site.kind is Class.STORE or site.compares or "swap" in site.instruction.mnemonic
            if site.observes or replaces:
                yield site.address


def _same(first: Array, second: Array, *, roughly: bool) -> Array:
    """With `roughly`, floats may differ as sums in another order do."""
    if first.dtype.kind in "iub":
        return np.asarray(first == second)
    tolerance = (1e-3 if first.dtype.itemsize > 2 else 5e-2) * roughly
    with np.errstate(all="ignore"):
        one, other = first.astype(np.float64), second.astype(np.float64)
        scale = np.abs(np.nan_to_num(one, posinf=0, neginf=0)).mean()
        return np.isclose(one, other, rtol=tolerance, atol=tolerance * scale, equal_nan=True)


def _plain(value: Any) -> int | float | str:
    """JSON has no NaN and no infinity."""
    if value.dtype.kind in "iub":
        return int(value)
    return float(value) if np.isfinite(float(value)) else str(float(value))


def _flags(schedule: Schedule) -> str:
    sites = ((key, site) for key in STEERING if (site := getattr(schedule, key)))
    steering = (f"--{key} {quote(f'{site.kernel}@{site.site:#x}')}" for key, site in sites)
    return " ".join([f"--schedule {schedule.seed}", *["--hostile"] * schedule.hostile, *steering])

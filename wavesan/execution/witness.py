"""Searches for a legal schedule under which a finding changes what a launch writes.

The search delays waves at one of the finding's own accesses, and lets loads deliver late. A GPU may do both.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from shlex import quote
from typing import Any

import numpy as np

from cdna.codeobject import CodeObject
from cdna.device import Allocation, Completion, Delay, Device, Launch, Schedule
from cdna.flow import FlowError
from engines.findings import Finding, FindingKind, Missing, Witness
from engines.locations import address_of
from engines.sites import Class, discover
from wavesan.execution.launch_context import LaunchNames
from wavesan.execution.orders import undo
from wavesan.launch.arrays import Array, dtype_of

Writes = tuple[tuple[int, bytes], ...]  # the address and the new contents of each range

_SEEDS = 4  # for each way of steering
_STEADY_RUNS = 8  # that show which elements depend on the order of atomics
_KINDS = (FindingKind.RACE, FindingKind.MISSING_WAIT, FindingKind.UNINITIALIZED_READ)


@dataclass(frozen=True)
class _Output:
    allocation: Allocation
    span: range  # of bytes, from the first element that some run wrote to the last
    dtype: np.dtype[Any]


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
    ) -> None:
        self._device, self._code, self._launch, self._names = device, code, launch, names
        self._usual, self._dispatch = usual, dispatch
        self._rounds, self._takes_turns = _atomics(code, launch)
        self._writes = cache(self._run)
        self._witness = cache(self._compare)

    def search(self, finding: Finding) -> tuple[Witness | None, int]:
        """The witness, if there is one, and the number of schedules that were tried."""
        tries = 0
        for schedule in self._schedules(finding) if finding.kind in _KINDS else ():
            tries += 1
            if witness := self._witness(schedule):
                return witness, tries
        return None, tries

    def _schedules(self, finding: Finding) -> Iterator[Schedule]:
        delays: Sequence[Delay | None] = [None]
        if finding.kind is not FindingKind.UNINITIALIZED_READ and finding.space != "register":
            sites = dict.fromkeys(address_of(self._code, each) for each in finding.accesses)
            delays = [Delay(self._launch.kernel.name, site) for site in sites]
        # A seed also picks the garbage in unwritten memory. Only a missing wait is shown by late loads.
        hostile = self._usual.hostile or finding.missing is Missing.WAIT
        for index in range(1, _SEEDS + 1):
            for delay in delays:
                yield replace(self._usual, seed=self._usual.seed + index, hostile=hostile, delay=delay)

    def _run(self, schedule: Schedule) -> Writes | None:
        completion = self._dispatch(replace(schedule, undoable=True))
        before = completion.overwritten or ()
        writes = tuple((address, self._device.read(address, len(data))) for address, data in before)
        undo(self._device, completion)
        return writes if completion.finished else None

    def _compare(self, schedule: Schedule) -> Witness | None:
        usual, other = self._writes(self._usual), self._writes(schedule)
        if usual is None or other is None or usual == other:
            return None
        for output in self._outputs((*usual, *other)):
            first, second = self._values(output, usual), self._values(output, other)
            differs = ~_same(first, second, roughly=self._rounds)
            if differs.any() and self._takes_turns:
                differs &= self._steady(output)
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
                )
        return None

    def _outputs(self, writes: Writes) -> Iterator[_Output]:
        ranges: dict[Allocation, list[int]] = {}
        for address, data in sorted(writes):
            if allocation := self._device.find(address):
                offset = address - allocation.address
                ranges.setdefault(allocation, []).extend((offset, offset + len(data)))
        for allocation, ends in ranges.items():
            element = self._names.array_in(allocation, min(ends)).element
            dtype = dtype_of(element) if element else np.dtype(np.uint8 if allocation.size % 4 else np.uint32)
            size = dtype.itemsize
            stop = min(-(-max(ends) // size), allocation.size // size) * size
            yield _Output(allocation, range(min(ends) // size * size, stop), dtype)

    def _steady(self, output: _Output) -> Array:
        """The elements that other seeds leave alike, and so do not just follow the order of atomics."""
        seeds = (replace(self._usual, seed=self._usual.seed + index) for index in range(_STEADY_RUNS))
        first, *others = (self._values(output, self._writes(each) or ()) for each in seeds)
        return np.asarray(np.all([_same(first, each, roughly=True) for each in others], axis=0))

    def _values(self, output: _Output, writes: Writes) -> Array:
        start = output.allocation.address + output.span.start
        data = bytearray(self._device.read(start, len(output.span)))
        for address, written in writes:
            if 0 <= address - start < len(data):
                piece = written[: len(data) - (address - start)]
                data[address - start : address - start + len(piece)] = piece
        return np.frombuffer(data, output.dtype)


def _atomics(code: CodeObject, launch: Launch) -> tuple[bool, bool]:
    """Whether the kernel has atomics, and whether their order can show in more than rounding."""
    try:
        atomics = [site for site in discover(code, launch.kernel) if site.kind is Class.ATOMIC]
    except FlowError:
        return True, True
    return bool(atomics), any(site.observes or "swap" in site.instruction.mnemonic for site in atomics)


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
    delay = schedule.delay and quote(f"{schedule.delay.kernel}@{schedule.delay.site:#x}")
    return (
        f"--schedule {schedule.seed}"
        + " --hostile" * schedule.hostile
        + (f" --delay {delay}" if delay else "")
    )

"""Runs a launch again under other schedules, and leaves memory as its first run did.

Whether two accesses race does not depend on the schedule. But where waves pass values through flags, the
schedule decides which path each wave takes, and so which accesses are made at all.
"""

from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from math import prod

from cdna.device import Completion, Device, DeviceError, Launch, Order, Schedule
from engines.communication import Communication
from wavesan.errors import counted
from wavesan.report.run_result import RunResult


def orders_that_matter(communication: Communication, launch: Launch) -> list[Order]:
    """Among these, each of any two waves that may meet at a flag gets to go first.

    In lockstep, both of them test the flag before either changes it.
    """
    workgroups = communication.through_global and prod(launch.workgroups) > 1
    # A FLAT access counts as one to LDS, but the kernel may have none.
    in_lds = communication.through_lds and launch.kernel.descriptor.group_segment_fixed_size + launch.lds > 0
    waves = (communication.through_global or in_lds) and launch.waves_per_workgroup > 1
    orders = [
        Order(last_workgroup_first, last_wave_first)
        for last_workgroup_first in ((True, False) if workgroups else (False,))
        for last_wave_first in ((False, True) if waves else (False,))
    ]
    return [*orders, Order(lockstep=True)] if workgroups or waves else []


def describe(schedule: Schedule) -> str:
    """Completes "A finding first showed"."""
    if schedule.order is None:
        return f"with --schedule {schedule.seed}" + " --hostile" * schedule.hostile
    if schedule.order.lockstep:
        return "when the waves ran in lockstep"
    workgroup = "last" if schedule.order.last_workgroup_first else "first"
    wave = "last" if schedule.order.last_wave_first else "first"
    return f"when the {workgroup} workgroup, and in each workgroup the {wave} wave, ran ahead of the others"


def undo(device: Device, completion: Completion) -> None:
    _write_all(device, completion.overwritten or ())


@contextmanager
def undone(device: Device, completion: Completion) -> Iterator[None]:
    """Within it, memory is as the dispatch found it."""
    written = [(address, device.read(address, len(data))) for address, data in completion.overwritten or ()]
    try:
        undo(device, completion)
        yield
    finally:
        _write_all(device, written)


def run_again(
    device: Device,
    launch: Launch,
    schedules: Iterable[Schedule],
    dispatch: Callable[[Schedule], Completion],
    findings: Callable[[], Sized],
    result: RunResult,
) -> int:
    """Runs and undoes a launch under each schedule, up to one that does not finish. Gives their number."""
    known, orders, seeds = len(findings()), 0, 0
    for schedule in schedules:
        completion = dispatch(schedule)
        if completion.overwritten is None:
            raise DeviceError("The host has too little memory to run a launch in another order.")
        _write_all(device, completion.overwritten)
        orders, seeds = orders + bool(schedule.order), seeds + (not schedule.order)
        if fresh := len(findings()) - known:
            result.note(f"{counted(fresh, 'finding')} first showed {describe(schedule)}.")
            known += fresh
        if not completion.finished:
            break
    result.schedules, result.orders = max(result.schedules, 1 + seeds), max(result.orders, 1 + orders)
    if orders:
        result.note(f"The waves of {launch.kernel.demangled} communicate, so it ran in {1 + orders} orders.")
    return orders + seeds


def _write_all(device: Device, pieces: Iterable[tuple[int, bytes]]) -> None:
    for address, data in pieces:
        device.write(address, data)

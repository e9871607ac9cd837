"""Finds the emulator's observers by entry point, and gives each its share of the native records.

Their native hooks are compiled into the emulator's own code. So a hook that nobody overrides costs nothing,
and the hooks around a step cost one test of a mask.
"""

from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from cdna import native
from cdna.device import DeviceError
from cdna.emulator.core.layout import MAX_OBSERVERS
from cdna.emulator.observer import Extent, Observer
from cdna.emulator.steering import hooks
from cdna.native import Struct

GROUP = "wavesan.checkers"


@dataclass(frozen=True)
class Installed:
    observers: tuple[Observer, ...]
    extent: Extent  # with all their shares
    names: tuple[str, ...]  # "module:attribute"; native code that has their hooks depends on these

    def load_library(self, name: str, functions: Any, *sources: str) -> native.Library:
        modules = [each.partition(":")[0] for each in self.names]
        return native.load_library(" ".join((name, *self.names)), functions, sources=[*sources, *modules])


@cache
def installed() -> Installed:
    points = sorted(set(entry_points(group=GROUP)), key=lambda point: point.name)
    if not 0 < len(points) < MAX_OBSERVERS:
        raise DeviceError(
            f"The emulator needs 1 to {MAX_OBSERVERS - 1} checkers, not {len(points)}; reinstall wavesan."
        )
    observers, end = (*(point.load() for point in points), hooks.OBSERVER), Extent()
    for index, handle in enumerate(each.handle for each in observers):
        handle.index, handle.start = index, end
        end = Extent(
            end.wave + _bytes(handle.wave_record),
            end.group + _bytes(handle.group_record),
            end.thread + _bytes(handle.thread_record),
            end.lds_planes + handle.lds_planes,
            end.scratch_planes + handle.scratch_planes,
        )
    return Installed(observers, end, tuple(point.value for point in points))


def observers() -> tuple[Observer, ...]:
    """Native code loops over these to call a hook; such a loop is unrolled while it is compiled."""
    return installed().observers


def stepped_tags() -> int:
    """A tag takes a step off the fast path only if its observer has a hook around steps."""
    plain = Observer.before_step, Observer.after_step
    return sum(
        each.handle.tag_bit
        for each in observers()
        if (type(each).before_step, type(each).after_step) != plain
    )


def _bytes(record: type[Struct] | None) -> int:
    return native.sizeof(record) + 63 & ~63 if record else 0

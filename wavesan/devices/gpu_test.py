"""Runs the first test of a real GPU, sums it up, and writes the one file to send with a bug report.

The test belongs to a higher layer, which registers it as an entry point.
"""

import platform
import statistics
import time
from collections.abc import Iterator, Sequence
from importlib.metadata import entry_points
from pathlib import Path

import msgspec

from cdna.hip import find_runtime
from cdna.hip.presence import require_gpu
from wavesan.build import build_id, tool_versions
from wavesan.devices.environment import has_mock_driver
from wavesan.errors import counted
from wavesan_support.commandline import progress_bar
from wavesan_support.files import write_atomically

UNPATCHED, CROSS_DIE = "unpatched", "scalar atomics"


class GpuTrial(msgspec.Struct, frozen=True):
    case: str
    engine: str  # or UNPATCHED, or CROSS_DIE; empty if the whole case crashed or hung
    ok: bool
    detail: str
    same_bytes: bool | None = None  # as the emulator leaves; a race or an order of atomics may change them
    gpu_seconds: float = 0


def run_gpu_test(seconds: float) -> list[tuple[str, str, str]]:
    """Gives the rows of `wavesan doctor`. Raises DeviceError."""
    (point,) = entry_points(group="wavesan.selftest", name="gpu")
    target = require_gpu()
    with progress_bar() as progress:
        trials: list[GpuTrial] = list(point.load()(target, seconds, progress))
    rows = list(_rows(trials))
    document = {
        "build": build_id(),
        "versions": tool_versions() | {"python": platform.python_version(), "linux": platform.release()},
        "gpu": {"target": target, "runtime": Path(find_runtime()).resolve().name, "mock": has_mock_driver()},
        "trials": trials,
    }
    path = Path(time.strftime("wavesan-doctor-%Y%m%d-%H%M%S.json"))
    try:
        write_atomically(path, msgspec.json.format(msgspec.json.encode(document)))
    except OSError as error:
        return [*rows, ("GPU report", "limited", f"Cannot write {path}: {error.strerror}.")]
    return [*rows, ("GPU report", "ok", f"Please send {path} to wavesan's maintainers.")]


def _rows(trials: Sequence[GpuTrial]) -> Iterator[tuple[str, str, str]]:
    unpatched = {each.case: each.gpu_seconds for each in trials if each.engine == UNPATCHED}
    for engine in dict.fromkeys(each.engine for each in trials):
        own = [each for each in trials if each.engine == engine]
        name = f"GPU test: {engine or 'crashes'}"
        if wrong := [each for each in own if not each.ok]:
            first = f"{wrong[0].case}: {wrong[0].detail.splitlines()[0]}"
            yield name, "FAILED", f"{len(wrong)} of {len(own)} went wrong, such as {first}"
        elif engine == CROSS_DIE:
            yield name, "ok", own[0].detail
        else:
            same = sum(bool(each.same_bytes) for each in own)
            detail = f"Right in {counted(len(own), 'case')}; {same} left the same bytes as on the emulator."
            costs = [each.gpu_seconds / unpatched[each.case] for each in own if unpatched[each.case]]
            if costs and engine != UNPATCHED:
                detail += (
                    f" The median GPU time is {statistics.median(costs):.1f} times the unpatched kernel's."
                )
            yield name, "ok", detail

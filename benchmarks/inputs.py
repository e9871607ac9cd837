"""What reading and bounding cost: our reader against pyelftools, and a warm worker against a new process."""

from __future__ import annotations

import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from elftools.elf.elffile import ELFFile

from benchmarks import vendor
from cdna.codeobject import CodeObject, bundles
from cdna.codeobject.compression import ZSTD, Compression
from cdna.codeobject.regions import Region
from wavesan_support import bounded
from wavesan_support.commandline import print_table

_PEAK = """
import sys
from pathlib import Path
from cdna.codeobject.containers import load
load(Path(sys.argv[1])).pick()[0].code()
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def _best(action: Callable[[], object], clock: Callable[[], float], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        start = clock()
        action()
        times.append(clock() - start)
    return min(times)


def _with_pyelftools(data: bytes) -> None:
    """Only the headers and the symbols: it reads no metadata and no descriptors."""
    reader: Any = ELFFile
    file = reader(io.BytesIO(data))
    list(file.iter_segments())
    for section in file.iter_sections():
        list(getattr(section, "iter_symbols", tuple)())


def _reading(title: str, files: list[bytes]) -> list[str]:
    ours = _best(lambda: [CodeObject(data) for data in files], time.process_time)
    peer = _best(lambda: list(map(_with_pyelftools, files)), time.process_time)
    return [title, f"{1000 * ours:.1f} ms", f"{1000 * peer:.1f} ms (pyelftools)", f"{ours / peer:.3f}"]


def _bounding() -> list[str]:
    with bounded.Worker() as worker:
        ours = _best(partial(worker.call, os.getpid, bounded.Limits()), time.perf_counter, 50)
    peer = _best(partial(subprocess.run, [sys.executable, "-c", ""], check=True), time.perf_counter)
    return [
        "one bounded call",
        f"{1000 * ours:.2f} ms",
        f"{1000 * peer:.1f} ms (new Python)",
        f"{ours / peer:.3f}",
    ]


def _peak_mib(padding: int, packing: Compression | None) -> float:
    """Of a process that reads one object from behind `padding` bytes for another target."""
    entries = [
        bundles.Entry(
            "hipv4-amdgcn-amd-amdhsa--gfx90a", Region(lambda offset, size: bytes(size), 0, padding)
        ),
        bundles.Entry("hipv4-amdgcn-amd-amdhsa--gfx950", Region.of_file(vendor.sample("aiter")[0].path)),
    ]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "bundle"
        with path.open("wb") as file:
            bundles.write_bundle(file, entries, packing)
        return int(subprocess.check_output([sys.executable, "-c", _PEAK, path])) / 1024


def _memory() -> list[str]:
    large, small = (_peak_mib(size, Compression(3, ZSTD)) for size in (2 << 30, 1 << 20))
    return [
        "peak memory, 2 GiB compressed bundle",
        f"{large:.0f} MiB",
        f"{small:.0f} MiB (1 MiB bundle)",
        f"{large / small:.1f}",
    ]


def main() -> None:
    sample = [each.data() for each in vendor.sample("aiter", count=100)]
    rows = [
        _reading("read 100 aiter objects", sample),
        _reading("read CuPy's largest", [vendor.largest().data()]),
    ]
    print_table([["task", "wavesan", "peer", "ratio"], *rows, _bounding(), _memory()])


if __name__ == "__main__":
    main()

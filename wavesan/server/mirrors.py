"""Lets emulated kernels reach memory that the program registered, which lies in another address space."""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from cdna.device import Allocation, DeviceError
from cdna.emulator import Emulator


def make_mirror(emulator: Emulator, address: int, size: int, name: str) -> Allocation:
    """At the program's own address, unless the server has something there."""
    try:
        emulator.free(_adopt(emulator, address, size, name))
    except DeviceError:
        return emulator.allocate(size, name)
    return Allocation(address, size, name)


@contextmanager
def mapped(emulator: Emulator, mirrors: Iterable[Allocation]) -> Iterator[None]:
    """Only for one dispatch, since forked processes register the same addresses."""
    with ExitStack() as stack:
        for run in _sharing_pages(mirrors):
            start, end = run[0].address, run[-1].address + run[-1].size
            name = " and ".join(mirror.name for mirror in run)
            stack.callback(emulator.free, _adopt(emulator, start, end - start, name))
        yield


def _sharing_pages(mirrors: Iterable[Allocation]) -> list[list[Allocation]]:
    runs: list[list[Allocation]] = []
    last_page = -1
    for mirror in sorted(mirrors, key=lambda each: each.address):
        if mirror.address // mmap.PAGESIZE > last_page:
            runs.append([])
        runs[-1].append(mirror)
        last_page = (mirror.address + mirror.size - 1) // mmap.PAGESIZE
    return runs


def _adopt(emulator: Emulator, address: int, size: int, name: str) -> Allocation:
    descriptor, skew = os.memfd_create("wavesan-mirror"), address % mmap.PAGESIZE
    try:
        os.ftruncate(descriptor, skew + size)
        return emulator.adopt(address, size, name, descriptor=descriptor, offset=skew, external=False)
    finally:
        os.close(descriptor)

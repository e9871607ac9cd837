"""A GPU clears only what the engine says that a launch has written, before it uses the memory again."""

import ctypes
from mmap import PAGESIZE

import numpy as np
import pytest

from cdna.emulator import Emulator
from cdna.emulator.host_memory import libc
from engines.inline_shadow.session import ENGINE
from tests.engines.patching.kernels import ACCESSES, every_access, patched, run


class Clearing(Emulator):
    """It clears what it is told to, and notes which share that is and whether anything is left."""

    def free(self, allocation, *, written=()):
        if written:
            for span in written:
                self.write(allocation.address + span.start, bytes(len(span)))
            resident = np.zeros(allocation.size // PAGESIZE, np.uint8)
            place = ctypes.c_size_t(allocation.address), ctypes.c_size_t(resident.size * PAGESIZE)
            assert libc().mincore(*place, ctypes.c_void_p(resident.ctypes.data)) == 0
            pages = (
                self.read(allocation.address + int(n) * PAGESIZE, PAGESIZE) for n in resident.nonzero()[0]
            )
            self.is_blank = all(page == bytes(PAGESIZE) for page in pages)
            self.share = sum(map(len, written)) / allocation.size
        super().free(allocation)


@pytest.mark.parametrize("kernel", ACCESSES)
def test_a_launch_writes_only_the_frames_that_it_claims(kernel):
    device = Clearing()
    run(ENGINE, patched("inline-shadow", every_access()), kernel, device=device, block=96)
    assert device.is_blank and device.share < 0.01

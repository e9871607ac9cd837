"""Seeded random kernels that are correct, and hard to patch.

Each work-item reads and writes only its own 4 KiB of two buffers, and at the end the kernel writes out
every register. So its output is the same under every schedule, and shows any register that a probe ruins.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass
from random import Random

from cdna.asmkernel import AsmKernel
from cdna.codeobject import CodeObject
from cdna.device import Completion, Device, Launch, Schedule
from fuzz.kernels.shape import ITEM_BYTES, KernelShape
from fuzz.kernels.writer import KernelWriter

__all__ = ["Generated", "generate"]

_WORKGROUPS = 2


@dataclass(frozen=True)
class Generated:
    seed: int
    kernel: AsmKernel  # named after the seed, so that many can be built into one object
    block: int
    features: frozenset[str]  # the constructs that it has

    def run(self, device: Device, code: CodeObject, schedule: Schedule) -> tuple[Completion, bytes]:
        """Runs it, or a patched copy of it, and gives the output buffer."""
        size = _WORKGROUPS * self.block * ITEM_BYTES
        source, result = device.allocate(size, "in"), device.allocate(size, "out")
        module = device.load(code)
        try:
            device.write(source.address, Random(self.seed).randbytes(size))
            arguments = struct.pack("<QQ", source.address, result.address)
            grid, block = (_WORKGROUPS * self.block, 1, 1), (self.block, 1, 1)
            completion = device.dispatch(
                module, Launch(code.kernel(self.kernel.name), grid, block, arguments), schedule
            )
            return completion, device.read(result.address, size)
        finally:
            module.unload()
            device.free(source)
            device.free(result)


def generate(seed: int, statements: int = 40) -> Generated:
    """`statements` is how many the kernel has at its top level; constructs hold more."""
    random = Random(seed)
    shape = KernelShape.draw(random)
    writer = KernelWriter(f"generated_{seed}", shape, random)
    kernel = writer.kernel(statements)
    return Generated(seed, kernel, shape.block, frozenset(writer.features))

"""The emulator in the place of a GPU under a real runtime, which owns the memory and writes the packets."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from cdna.codeobject import CodeObject, Kernel
from cdna.device import Allocation, Completion, Dim3, Launch, Schedule
from cdna.emulator import abi
from cdna.emulator.device import Emulator
from cdna.emulator.host_memory import host_bytes
from cdna.emulator.loader import LoadedModule

_PACKET = struct.Struct("<4x3H2x5I2Q")
_KEPT_MODULES = 64


@dataclass(frozen=True)
class DispatchPacket:
    """An hsa_kernel_dispatch_packet_t, and where it is."""

    address: int
    index: int
    queue: int
    block: Dim3
    grid: Dim3
    scratch_bytes: int  # of each lane
    lds_bytes: int
    kernel_object: int  # the address of the descriptor
    kernarg: int

    @classmethod
    def read(cls, address: int, index: int, queue: int) -> DispatchPacket:
        fields = _PACKET.unpack(host_bytes(address, _PACKET.size))
        return cls(address, index, queue, fields[:3], fields[3:6], *fields[6:])


class PacketProcessor(Emulator):
    """Runs the packets of one queue. Arguments, hidden ones too, and hostcalls are left to the runtime."""

    _packet: DispatchPacket

    def __init__(self, *, compute_units: int) -> None:
        super().__init__(compute_units=compute_units)
        self._mapped: dict[range, Allocation] = {}
        self._images: dict[tuple[CodeObject, int | None], LoadedModule] = {}

    def map_memory(self, ranges: Iterable[range]) -> None:
        """Says which of this process's addresses kernels may access from now on. The ranges may overlap."""
        joined: list[range] = []
        for each in sorted(ranges, key=lambda each: each.start):
            if joined and each.start <= joined[-1].stop:
                joined[-1] = range(joined[-1].start, max(joined[-1].stop, each.stop))
            else:
                joined.append(each)
        for gone in self._mapped.keys() - joined:
            self.free(self._mapped.pop(gone))
        for new in joined - self._mapped.keys():
            self._mapped[new] = self.adopt(new.start, len(new))

    def run(self, packet: DispatchPacket, code: CodeObject, kernel: Kernel, base: int | None) -> Completion:
        """`base` is where the runtime has loaded the object. With None, the emulator loads it."""
        if (code, base) not in self._images:
            if len(self._images) == _KEPT_MODULES:
                self._images.pop(next(iter(self._images))).unload()
            self._images[code, base] = LoadedModule(self._memory, code, base)
        self._packet = packet
        dynamic = packet.lds_bytes - kernel.descriptor.group_segment_fixed_size
        launch = Launch(kernel, packet.grid, packet.block, b"", dynamic)
        return self.dispatch(self._images[code, base], launch, Schedule(seed=packet.index))

    def _open_hostcall(self, launch: Launch, resident: int) -> tuple[None, dict[str, int]]:
        return None, {}

    def _set_up(self, module: LoadedModule, launch: Launch, services: dict[str, int]) -> Any:
        packet, descriptor = self._packet, launch.kernel.descriptor
        scratch = (
            packet.scratch_bytes + -packet.scratch_bytes % 16 if descriptor.enable_private_segment else 0
        )
        preloaded = 4 * (descriptor.kernarg_preload_offset + descriptor.kernarg_preload_length)
        values = {
            "dispatch_ptr": packet.address,
            "dispatch_id": packet.index,
            "queue_ptr": packet.queue,
            "kernarg_segment_ptr": packet.kernarg,
        }
        dispatch = abi.first_state(launch, scratch, self.read(packet.kernarg, preloaded), values)
        dispatch.image, dispatch.image_size = module.image.address, module.code.image_size
        dispatch.garbage_mask = (1 << self.garbage_bits) - 1
        dispatch.is_concurrent = True  # with the kernels of other queues, and with the CPU
        return dispatch

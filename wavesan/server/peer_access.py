"""Which device may use which other's memory, and the finding for a kernel that uses what it may not."""

from __future__ import annotations

from weakref import WeakSet

from engines.findings import Bytes, Finding, FindingKind, Severity
from engines.streams import Touch
from wavesan.server.callsites import HOST, Origin
from wavesan.server.memory import Buffer, MemoryKind


class PeerAccess:
    """Those of one process. ROCm maps memory for all devices at once, and never unmaps it."""

    def __init__(self) -> None:
        self.enabled: set[tuple[int, int]] = set()  # a device, and the owner of the memory
        self.mapped_owners: set[int] = set()
        self.copied: WeakSet[Buffer] = WeakSet()  # between devices, for which ROCm maps them too
        self.pools_are_shared = False

    def forbids(self, device: int, buffer: Buffer) -> bool:
        """Reserved addresses and pools that the program made have rules of their own."""
        if buffer.device == device or buffer.kind is not MemoryKind.DEVICE or buffer.mapped is not None:
            return False
        maker = buffer.allocated_by.name if buffer.allocated_by else ""
        if maker == "hipMallocFromPoolAsync" or (maker == "hipMallocAsync" and self.pools_are_shared):
            return False
        return (device, buffer.device) not in self.enabled

    def finding(
        self, kernel: str, origin: Origin, stream: str, device: int, buffer: Buffer, touch: Touch
    ) -> Finding:
        is_mapped = buffer.device in self.mapped_owners or buffer in self.copied
        outcome = (
            "It works on ROCm only because another call has mapped it" if is_mapped else "A GPU faults here"
        )
        start, end = touch.ranges[0]
        allocated = [buffer.allocated_by.access("allocated", HOST)] if buffer.allocated_by else []
        return Finding(
            kind=FindingKind.OUT_OF_BOUNDS,
            severity=Severity.WARNING if is_mapped else Severity.ERROR,
            space="global",
            group=f"peer access from device {device} to device {buffer.device}",
            accesses=(origin.access(touch.use, stream, kernel), *allocated),
            message=(
                f"A kernel on device {device} uses {buffer.name}, which is memory of device {buffer.device}, "
                f"with no peer access. {outcome}. A call of hipDeviceEnablePeerAccess({buffer.device}, 0) on "
                f"device {device} belongs before the launch."
            ),
            bytes=Bytes(buffer=buffer.name, start=start, size=end - start),
            tags=("peer-access",),
        )

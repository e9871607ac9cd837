"""Reads what Triton knows of a launch from the .json beside an object in its cache."""

from pathlib import Path

import msgspec

from cdna.codeobject import Kernel
from cdna.device import WAVE_SIZE
from wavesan.launch.elements import TYPES
from wavesan.launch.grammar import Argument, BufferPointer, GeneratedBuffer


class TritonLaunch(msgspec.Struct, frozen=True):
    name: str
    num_warps: int
    shared: int
    warp_size: int = WAVE_SIZE
    global_scratch_size: int | None = None  # for each workgroup, like the next
    profile_scratch_size: int | None = None

    @property
    def block(self) -> tuple[int, int, int]:
        return self.num_warps * self.warp_size, 1, 1

    def extra_arguments(self, workgroups: int) -> tuple[Argument, ...]:
        """The two pointers that Triton's launcher appends."""
        return tuple(
            Argument(
                GeneratedBuffer(TYPES["u8"], (size * workgroups,), 0) if size else BufferPointer(None),
                None,
                "scratch",
            )
            for size in (self.global_scratch_size, self.profile_scratch_size)
        )


EXTRA_ARGUMENTS = 2


def sidecar(path: Path) -> Path:
    return path.with_name(f"{path.stem}.json")


def triton_launch(path: Path, kernel: Kernel) -> TritonLaunch | None:
    """None unless the file beside `path` is Triton's, and is about this kernel."""
    try:
        launch = msgspec.json.decode(sidecar(path).read_bytes(), type=TritonLaunch)
    except (OSError, ValueError, RecursionError, msgspec.DecodeError):
        return None
    return launch if launch.name == kernel.name and launch.num_warps > 0 and launch.shared >= 0 else None

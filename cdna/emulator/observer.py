"""The interface through which checkers watch the emulator, as docs/internals/checkers.md explains it."""

import ctypes
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

from cdna import native
from cdna.codeobject import CodeObject, Kernel
from cdna.device import Dim3, Fault, Launch
from cdna.emulator.core import reporting
from cdna.emulator.core.layout import (
    EmulatorThread,
    ResidentWave,
    ResidentWorkgroup,
    SlowPath,
    Span,
    Step,
)
from cdna.emulator.faults import Limit
from cdna.emulator.memory import DeviceMemory
from cdna.emulator.registers import RegisterFile
from cdna.emulator.state import LANES, Row
from cdna.isa import Instruction
from cdna.native import Ptr, Struct, Vector, boolean, u32, u64

W = TypeVar("W", bound=Struct)
G = TypeVar("G", bound=Struct)
T = TypeVar("T", bound=Struct)
F = TypeVar("F", bound=Fault)


@dataclass(frozen=True, eq=False)
class KernelCode:
    code: CodeObject
    kernel: Kernel
    file: RegisterFile
    instructions: dict[int, Instruction]  # by address: all that have been found reachable so far


@dataclass(frozen=True, kw_only=True)
class Reported(Fault):
    """What native code gave `Handle.report` the first time for one kind and pair of sites."""

    kind: int
    other: int
    detail: int
    size: int

    def to(self, fault: type[F], **fields: Any) -> F:
        return fault(site=self.site, workgroup=self.workgroup, wave=self.wave, count=self.count, **fields)


class RunningDispatch(Protocol):
    """A dispatch as Python hooks see it, while no native code runs."""

    launch: Launch
    program: KernelCode
    memory: DeviceMemory
    dispatch: Any  # a core.layout.Dispatch, through ctypes
    threads: list[Any]  # and each core.layout.EmulatorThread

    def waves(self) -> list[tuple[Dim3, Any]]:
        """The workgroup and the ResidentWave of each wave that has not ended."""

    def widen(self) -> bool:
        """Lets more workgroups be resident; false if no more can come."""

    def spent(self, limit: Limit) -> Fault:
        """The fault that stops the dispatch at a limit."""


@dataclass
class Extent:
    """How far the bytes of each record reach, and how many planes follow the LDS and the scratch."""

    wave: int = native.sizeof(ResidentWave) + 63 & ~63
    group: int = native.sizeof(ResidentWorkgroup) + 63 & ~63
    thread: int = native.sizeof(EmulatorThread) + 63 & ~63
    lds_planes: int = 1
    scratch_planes: int = 1


@dataclass
class Handle(Generic[W, G, T]):
    """An observer's own state in native code, and its means to report.

    The records start as zeros, and a later wave or workgroup finds them as the last one left them. A plane
    is memory of the same size as a workgroup's LDS or a wave's scratch.
    """

    wave_record: type[W] | None = None
    group_record: type[G] | None = None
    thread_record: type[T] | None = None
    lds_planes: int = 0
    scratch_planes: int = 0
    index: int = field(init=False)  # among the installed observers
    start: Extent = field(init=False)  # where its share begins

    def wave(self, slot: ResidentWave) -> W:
        return native.at(_declared(self.wave_record), native.address(slot) + self.start.wave)

    def group(self, group: ResidentWorkgroup) -> G:
        return native.at(_declared(self.group_record), native.address(group) + self.start.group)

    def thread(self, thread: EmulatorThread) -> T:
        return native.at(_declared(self.thread_record), native.address(thread) + self.start.thread)

    def wave_view(self, slot: Any) -> Any:
        """`wave`, for Python hooks."""
        return native.ctype(self.wave_record).from_address(ctypes.addressof(slot) + self.start.wave)

    def thread_view(self, thread: Any) -> Any:
        return native.ctype(self.thread_record).from_address(ctypes.addressof(thread) + self.start.thread)

    def lds_plane(self, slot: ResidentWave, number: int = 0) -> u64:
        return slot.group.lds + u64(slot.thread.dispatch.lds_allocated) * (self.start.lds_planes + number)

    def scratch_plane(self, slot: ResidentWave, number: int = 0) -> u64:
        size = u64(slot.thread.dispatch.scratch_size) * LANES
        return slot.scratch + size * (self.start.scratch_planes + number)

    @property
    def follow_bit(self) -> int:
        return SlowPath.FOLLOWED << self.index

    @property
    def tag_bit(self) -> int:
        return SlowPath.TAGGED << self.index

    def follow(self, slot: Any, on: Any) -> None:
        """Says whether `before_step` and `after_step` get every step of a wave. Python hooks may call it."""
        slot.slow_path = slot.slow_path & ~self.follow_bit | self.follow_bit * on

    def follows(self, slot: ResidentWave) -> boolean:
        return slot.slow_path & self.follow_bit != 0

    def is_tagged(self, step: Step) -> boolean:
        return step.slow_path & self.tag_bit != 0

    def tag(self, step: Step) -> u64:
        """What `Observer.select` gave for a step that is tagged."""
        return step.tags[self.index]

    def report(
        self, slot: ResidentWave, kind: u32, site: u64, other: u64 = 0, detail: u64 = 0, size: u64 = 0
    ) -> u32:
        """Counts a fault, for `Observer.faults`. `kind` is the observer's own, and under 256."""
        return reporting.report(slot, self.index << 8 | kind, site, other, detail, size)


def _declared(record: type[W] | None) -> type[W]:
    if record is None:
        raise native.CompileError("the observer's Handle declares no such record")
    return record


class Observer:
    """A checker overrides the hooks that it needs, the native ones with `@inline`."""

    def __init__(self, handle: Handle[Any, Any, Any] | None = None) -> None:
        self.handle = handle or Handle()

    # Python hooks.

    def select(self, program: KernelCode, found: Mapping[int, Instruction]) -> Mapping[int, int]:
        """A 64-bit tag for some newly found sites, which `before_step` and `after_step` then always get."""
        return {}

    def monitor(self, run: RunningDispatch) -> Callable[[int], Fault | None] | None:
        """A function that is told, now and then, how many instructions ran since a wave started or ended.

        It stops the dispatch by giving a StoppingFault.
        """
        return None

    def faults(self, reported: Sequence[Reported], run: RunningDispatch) -> Iterable[Fault]:
        """After a dispatch, what its reports come to."""
        return ()

    # Native hooks.

    def start_workgroup(self, thread: EmulatorThread, group: ResidentWorkgroup) -> None: ...

    def start_wave(self, slot: ResidentWave) -> None: ...

    def before_step(self, slot: ResidentWave, step: Step) -> None: ...

    def after_step(self, slot: ResidentWave, step: Step, lanes: u64) -> None:
        """`lanes` is EXEC as it was before the step."""

    def early_use(self, slot: ResidentWave, step: Step) -> None:
        """The step touches a register that a load in `slot.rings` has yet to fill."""

    def bad_register(self, slot: ResidentWave, step: Step, register: u32) -> None:
        """The step names a register, in cdna.isa's numbering, that the kernel does not allocate."""

    def bad_address(
        self, slot: ResidentWave, step: Step, space: int, lanes: u64, first: u64, width: u32
    ) -> None:
        """These lanes leave their space, and read 0 or store nothing. `first` is the lowest one's address."""

    def failed_range_check(
        self, slot: ResidentWave, step: Step, lanes: u64, offsets: Vector, scalar_offset: u64, records: u32
    ) -> None:
        """These lanes of a raw buffer access fail its range check, so they read 0 and store nothing."""

    def access(
        self, slot: ResidentWave, step: Step, span: Span, lanes: u64, effect: u32, rows: Ptr[Row]
    ) -> None:
        """After a load or an atomic, and before a store. `rows` is what a store writes, and else null."""

    def after_store(self, slot: ResidentWave, step: Step, span: Span, rows: Ptr[Row]) -> None: ...

    def before_atomic(self, slot: ResidentWave, step: Step, span: Span, update: Any) -> None:
        """`update(thread, base, span, data, returned)` does the same operation on other memory."""

    def after_atomic(self, slot: ResidentWave, step: Step, span: Span) -> None: ...

    def reshape(self, slot: ResidentWave, step: Step, rearrange: Callable[[Ptr[Row]], None]) -> None:
        """A load has widened or transposed its rows with this function."""

    def after_memory(self, slot: ResidentWave, step: Step) -> None:
        """A memory instruction has made all its accesses, and its result is in its registers."""

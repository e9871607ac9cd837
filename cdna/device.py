"""The `Device` interface: memory, modules and dispatches, on the emulator or on a GPU."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence, Set
from dataclasses import dataclass, field
from enum import Enum, Flag, auto
from typing import TYPE_CHECKING, Protocol, TypedDict, Unpack

if TYPE_CHECKING:
    from cdna.codeobject import CodeObject, Kernel
    from cdna.events import Sink

Dim3 = tuple[int, int, int]

WAVE_SIZE = 64


class DeviceError(Exception):
    """The device cannot do what was asked; the message is one sentence for the user."""


class DeviceLost(DeviceError):
    """The device has ended, as after a fault, and all of its memory with it."""


class StopDispatch(Exception):
    """A `progress` hook raises this to end a dispatch at once, and keep what it has shown."""


@dataclass(frozen=True)
class Launch:
    """One dispatch of one kernel.

    `grid` counts work-items, since HIP allows partial workgroups. `kernarg` holds the explicit
    arguments at their offsets; the device fills in the hidden ones. `lds` is dynamic LDS in bytes.
    """

    kernel: Kernel
    grid: Dim3
    block: Dim3
    kernarg: bytes
    lds: int = 0

    @property
    def workgroups(self) -> Dim3:
        """How many workgroups the grid has along each axis."""
        x, y, z = (-(-items // size) for items, size in zip(self.grid, self.block, strict=True))
        return x, y, z

    @property
    def waves_per_workgroup(self) -> int:
        return -(-self.block[0] * self.block[1] * self.block[2] // WAVE_SIZE)

    def workgroup_at(self, index: int) -> Dim3:
        """The (x, y, z) id of a workgroup from its flat index, in which x varies fastest."""
        width, height, _ = self.workgroups
        return index % width, index // width % height, index // (width * height)


@dataclass(frozen=True)
class Allocation:
    """A range of device memory. Findings name addresses by it."""

    address: int
    size: int
    name: str = ""


@dataclass(frozen=True)
class GuardZone:
    """Memory that no correct kernel accesses: beside an allocation, or all of one that has been freed."""

    addresses: range
    allocation: Allocation | None  # None around the null pointer
    freed: bool = False


@dataclass(frozen=True)
class Order:
    """An extreme order of waves. Unless they go in lockstep, each runs as far as it can in its turn."""

    last_workgroup_first: bool = False
    last_wave_first: bool = False  # within a workgroup
    lockstep: bool = False  # the waves of several workgroups take turns, one access each


class Peers(Protocol):
    """What runs beside a dispatch: other dispatches, and the host."""

    records: bool  # it wants the dispatch's events

    def record(self, events: bytes) -> None: ...

    def may_end(self, hang: Fault) -> bool:
        """Whether a change of memory could end what the dispatch cannot end alone."""

    def pause(self, footprint: Sequence[Touched], printed: Sequence[Printed], hang: Fault | None) -> bool:
        """Lets the others run, and tells what was done since the last pause. False makes the hang final.

        With no `hang`, the dispatch has only used up a time slice. It may raise StopDispatch.
        """


@dataclass(frozen=True)
class KernelSite:
    """The instruction at which a schedule is steered."""

    kernel: str  # a glob
    site: int


@dataclass(frozen=True)
class Schedule:
    """How the emulator orders and bounds a dispatch. A real device heeds only `seconds` and `peers`."""

    seed: int = 0
    hostile: bool = False  # loads land as late as their waits allow
    threads: int = 1
    workgroups: int | None = None  # run only this many of the grid's workgroups
    seconds: float | None = None
    order: Order | None = None  # in place of the seeded one
    peers: Peers | None = field(default=None, compare=False)
    undoable: bool = False  # the Completion is to have its footprint, and the bytes that were overwritten

    # Steering, all of which the memory model allows. A dispatch that has any takes no observer.
    delay: KernelSite | None = None  # a wave waits there for as long as any other can run
    late: KernelSite | None = None  # an LDS access that is performed only at the wait that covers it
    stale: KernelSite | None = None  # a global load that returns the oldest value that it may
    winner: KernelSite | None = None  # a store of which the seed picks the winning lane
    sync_sites: frozenset[int] = frozenset()  # the Completion is to have a hash of what waves found there

    @property
    def steers_values(self) -> bool:
        return bool(self.late or self.stale or self.winner)


STEERING = ("delay", "late", "stale", "winner")  # the fields of a Schedule, and the flags, that name a site


class Capability(Flag):
    """What a device can do beyond running a kernel."""

    EVENTS = auto()  # it gives every access to a dispatch's `observer`
    INTERRUPTS = auto()  # it calls `interrupt` for each MSG_INTERRUPT; any other is a PolledDevice
    TIGHT_ALLOCATION = auto()  # it honours `tight`
    GUARD_ZONES = auto()  # it is a GuardedDevice


class DispatchHooks(TypedDict, total=False):
    """What a caller may ask of one dispatch. A device ignores those that it cannot serve."""

    observer: Callable[[int], Sink] | None  # asked once for each thread where its events go
    progress: Callable[[int, int], None] | None  # told the workgroups done, and their total
    # Called for each MSG_INTERRUPT, before that wave goes on. A PolledDevice calls it all the time, on a
    # thread of its own, and rests while it gives False. It must not call the device.
    interrupt: Callable[[], object] | None
    footprint: bool  # the Completion is to list the bytes that were read and written
    # Asked after a dispatch that ran on several threads and can be undone. If it gives True, the dispatch is
    # undone and runs again on one, whose order of waves is the same every time.
    needs_rerun: Callable[[Completion], bool] | None
    # For a patched kernel: the addresses that stand for the original's switch points, and those of the
    # instructions that have no say in what the kernel itself does.
    switch_at: Set[int] | None
    probes: Container[int] | None


class Stop(Enum):
    """Why a dispatch ended before all of its waves had."""

    TRAP = auto()
    RAN_OFF_CODE = auto()
    MISSING_INSTRUCTION = auto()
    HANG = auto()
    TIME_LIMIT = auto()
    INSTRUCTION_BUDGET = auto()
    WORKGROUP_LEFT_OUT = auto()  # it may wait for a workgroup that `Schedule.workgroups` excludes
    INTERRUPTED = auto()  # by StopDispatch
    UNKNOWN = auto()  # as for a dispatch in a trace, which stores only the sentence


@dataclass(frozen=True, kw_only=True)
class Fault:
    """The first instance at one site, or pair of sites, and how many wave instructions had it."""

    site: int  # an ELF virtual address
    workgroup: Dim3
    wave: int
    count: int = 1


@dataclass(frozen=True)
class Touched:
    """The bytes of an allocation that a dispatch accessed, as sorted ranges of offsets into it."""

    allocation: Allocation
    read: tuple[range, ...]
    written: tuple[range, ...]
    updated: tuple[range, ...]  # by atomics, which count as neither of the others


@dataclass(frozen=True)
class Printed:
    """The output of one lane's call of printf, or of its failed assert."""

    text: str
    error: bool  # it is for standard error


@dataclass(frozen=True, kw_only=True)
class Completion:
    """How a dispatch ended. A device leaves at its default whatever it cannot tell."""

    stop: Stop | None = None
    reason: str = ""  # `stop`, as one sentence for the user
    faults: tuple[Fault, ...] = ()
    footprint: tuple[Touched, ...] | None = None  # only if it was asked for
    overwritten: tuple[tuple[int, bytes], ...] | None = None  # by address, if the schedule was undoable
    sync_order: int = 0  # that hash, for `Schedule.sync_sites`
    printed: tuple[Printed, ...] = ()  # up to about a megabyte
    wave_instructions: int = 0
    workgroups: int = 0  # that ran to their end
    threads: int = 1

    @property
    def finished(self) -> bool:
        return self.stop is None


class Module(Protocol):
    """A code object in device memory."""

    @property
    def code(self) -> CodeObject: ...

    def variable(self, name: str) -> Allocation:
        """Where a device variable of this module lives."""

    def unload(self) -> None: ...


class Device(Protocol):
    """The calls that engines and the runner may rely on, whichever device is in use."""

    @property
    def name(self) -> str: ...

    @property
    def capabilities(self) -> Capability: ...

    def allocate(self, size: int, name: str = "", *, tight: int | None = None) -> Allocation:
        """New zeroed memory. With `tight` it ends a page, as far as that alignment allows."""

    def mark_tool(self, allocation: Allocation) -> None:
        """Says that only probes use this memory, so that what they do there is no part of the kernel."""

    def mark_unwritten(self, address: int, size: int) -> None:
        """Says that bytes hold nothing yet, so that a kernel which uses their values is at fault."""

    def free(self, allocation: Allocation, *, written: Sequence[range] = ()) -> None:
        """`written` promises that all other offsets still hold zeros, which saves clearing them for reuse."""

    def find(self, address: int) -> Allocation | None:
        """The allocation that holds an address."""

    def write(self, address: int, data: bytes | memoryview) -> None: ...

    def read(self, address: int, size: int) -> bytes: ...

    def view(self, address: int, size: int) -> memoryview:
        """The memory itself. A PolledDevice has that only for what `allocate_on_host` gave."""

    def load(self, code: CodeObject) -> Module: ...

    def dispatch(
        self, module: Module, launch: Launch, schedule: Schedule, **hooks: Unpack[DispatchHooks]
    ) -> Completion:
        """Runs a launch to its end, or to the fault that stops it."""


class GuardedDevice(Device, Protocol):
    """A device that cannot see a stray access itself, but can tell an engine which addresses are wrong."""

    def guard_zones(self) -> list[GuardZone]:
        """By rising address."""


class PolledDevice(Device, Protocol):
    """A device whose waves reach the host only through memory."""

    def allocate_on_host(self, size: int) -> Allocation:
        """Uncleared memory that the host can `view` while kernels run, and after the device is lost."""

    def common(self, name: str, size: int) -> Allocation:
        """Probes' memory that is zeroed once, and is the same for all who ask a GPU by this name."""

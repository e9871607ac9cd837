"""The interface through which a scheduler of asynchronous work informs a checker, independent of HIP."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Protocol

from cdna.codeobject import CodeObject
from cdna.device import Launch
from engines.result import EngineResult


class Use(StrEnum):
    READ = "read"
    WRITE = "write"
    ATOMIC = "atomic"
    FREE = "free"  # a write, after which any use is wrong, however it is ordered


@dataclass(frozen=True)
class Touch:
    """What one operation does to one buffer."""

    buffer: str  # its name in reports; two buffers never share one
    use: Use
    ranges: Sequence[tuple[int, int]]  # (start, end) in bytes from its start: rising, apart, and hashable
    estimated: bool = False  # the operation may touch less than this


@dataclass(frozen=True)
class CallSite:
    """Where the program asked for an operation."""

    address: int = 0
    function: str = ""
    file: str | None = None
    line: int | None = None


@dataclass(frozen=True)
class Placement:
    """Where a buffer lies."""

    address: int
    size: int
    device: int | None  # None for the host's memory
    uncached: bool = False


@dataclass(eq=False)
class Recording:
    """A launch whose events are kept, since it may meet other work at a flag."""

    code: CodeObject
    launch: Launch
    device: int
    lost: bool = False  # some of its events were not kept


@dataclass(frozen=True)
class Stretch:
    """What a launch did between two pauses."""

    recording: Recording
    chunks: Sequence[bytes]  # of events
    is_last: bool


@dataclass(frozen=True)
class Operation:
    """A launch, copy, fill, free or access by the CPU."""

    actor: str  # the stream or host thread, by its name in reports; an actor's operations are in order
    name: str  # the kernel or the call
    touches: tuple[Touch, ...]
    site: Hashable = None  # equal for operations from one place in the program
    locate: Callable[[], CallSite] = field(default=CallSite, compare=False)  # called only for a finding
    # Whether it may set a flag for another operation, and whether it may wait for one. Asked as seldom.
    signals: Callable[[], bool] = field(default=bool, compare=False)
    listens: Callable[[], bool] = field(default=bool, compare=False)
    # Only a SystemChecker heeds the rest.
    stretch: Stretch | None = field(default=None, compare=False)
    is_flag: bool = False  # its accesses are atomic, and release and acquire, at system scope
    on_cpu: bool = False


class HostObserver(Protocol):
    """Calls come in an order that the edges allow: a `signal` comes before the `wait` for it."""

    def operate(self, operation: Operation) -> None: ...

    def signal(self, actor: str, token: Hashable) -> None:
        """The token now stands for all that the actor has done or waited for, as a recorded event does."""

    def wait(self, actor: str, token: Hashable) -> None:
        """All that the actor does from now on comes after what the token stands for, if it stands for any."""

    def covers(self, actor: str, token: Hashable) -> bool:
        """Whether waiting for the token would tell the actor nothing new."""

    def discard(self, token: Hashable) -> None: ...

    def follow(self, actor: str, leader: str) -> None:
        """A `signal` by the leader and a `wait` by the actor, as when work is enqueued or synchronized."""

    def announce(self, actor: str) -> None:
        """The actor has set a flag that the host may poll, so races with its past are no longer sure."""

    def forget(self, buffer: str) -> None:
        """Nothing can name this buffer any more. It only saves memory."""

    def settle(self, actor: str) -> None:
        """Every operation still to come will follow this actor. It only saves memory and time."""

    def evidence(self) -> EngineResult: ...

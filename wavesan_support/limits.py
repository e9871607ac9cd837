"""The limits of a bounded run, and its result."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import Generic, TypeVar

MIB = 1 << 20
GIB = 1 << 30

T = TypeVar("T")


@dataclass(frozen=True)
class Limits:
    """None is no limit."""

    seconds: float | None = 60
    memory: int | None = 2 * GIB  # resident bytes of the whole process tree
    output: int | None = 16 * MIB  # captured bytes of standard output and error together

    @classmethod
    def scaled(cls, size: int, seconds: float | None = None) -> Limits:
        """Room for work that is linear in an input of `size` bytes. `seconds` overrides the time."""
        return cls(60 + 30 * size / MIB if seconds is None else seconds, 2 * GIB + 512 * size)


class Ending(StrEnum):
    FINISHED = "finished"  # the function returned, or the command exited with any status
    RAISED = "raised"
    CRASHED = "crashed"  # killed by a signal; or a worker exited in the middle of a call
    TIME = "time"
    MEMORY = "memory"
    OUTPUT = "output"
    STOPPED = "stopped"  # at the caller's word


@dataclass(frozen=True)
class BoundedRun(Generic[T]):
    ending: Ending
    value: T | None = None  # a function's result; a command's exit status, negative for a signal
    reason: str = ""  # completes "The patcher ...", if not finished: "was killed by SIGSEGV"
    cause: str = ""  # like `reason`, but the same for every run that fails in this way
    stdout: bytes = b""
    stderr: bytes = b""  # with the traceback, if there is one
    seconds: float = 0.0

    @property
    def finished(self) -> bool:
        return self.ending is Ending.FINISHED

    @property
    def log(self) -> str:
        return (self.stdout + self.stderr).decode(errors="replace")

"""The wait counters: the fields of `s_waitcnt`, and the rules that say which accesses it completes.

An access ages only the earlier ones of its own queue. FLAT and scalar accesses also raise the counters, but
may lower them again ahead of older accesses, so a count above 0 never relies on them. For the same reason
LLVM's SIInsertWaitcnts waits for 0 while one of them is pending.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from functools import cache

from cdna.isa.instruction import Instruction
from cdna.isa.memory import Queue

VMCNT_MAX = 63
LGKMCNT_MAX = 15
EXPCNT_MAX = 7


@dataclass(frozen=True, slots=True)
class Wait:
    """The fields of s_waitcnt. A field at its maximum waits for nothing."""

    vmcnt: int = VMCNT_MAX
    lgkmcnt: int = LGKMCNT_MAX
    expcnt: int = EXPCNT_MAX

    @classmethod
    def from_simm16(cls, bits: int) -> Wait:
        return cls(vmcnt=bits & 15 | (bits >> 14 & 3) << 4, lgkmcnt=bits >> 8 & 15, expcnt=bits >> 4 & 7)

    @property
    def simm16(self) -> int:
        return self.vmcnt & 15 | self.vmcnt >> 4 << 14 | self.expcnt << 4 | self.lgkmcnt << 8


@cache
def wait_of(instruction: Instruction) -> Wait | None:
    """What an s_waitcnt waits for; None for any other instruction."""
    if instruction.mnemonic != "s_waitcnt":
        return None
    return Wait.from_simm16(instruction["simm16"].value)


class WaitRule(Enum):
    """An access is complete once every rule that lists its queue is met.

    A rule with a capacity is in order: a count of N completes all but the latest N accesses, and a full
    counter completes the oldest. A rule with a capacity of 0 is met only by a count of 0. The LDS lanes of
    a FLAT access need only LGKMCNT_ZERO.
    """

    VMCNT_IN_ORDER = "vmcnt", (Queue.VECTOR,), VMCNT_MAX
    LGKMCNT_IN_ORDER = "lgkmcnt", (Queue.DS,), LGKMCNT_MAX
    VMCNT_ZERO = "vmcnt", (Queue.FLAT,), 0
    LGKMCNT_ZERO = "lgkmcnt", (Queue.SCALAR, Queue.FLAT), 0

    def __init__(self, counter: str, queues: tuple[Queue, ...], capacity: int) -> None:
        self.counter, self.queues, self.capacity = counter, queues, capacity

    def count(self, vmcnt: int, lgkmcnt: int) -> int:
        """The count of a wait that this rule reads. Native code may pass run-time values."""
        return vmcnt if self.counter == "vmcnt" else lgkmcnt

    def left_by(self, wait: Wait) -> int | None:
        """How many of the latest accesses a wait leaves outstanding; None if it completes none."""
        count = self.count(wait.vmcnt, wait.lgkmcnt)
        return count if count < max(self.capacity, 1) else None


IN_ORDER = {queue: rule for rule in WaitRule if rule.capacity for queue in rule.queues}


def counted_as(queue: Queue, tgsplit: bool) -> Queue:
    """In tgsplit mode no LDS is allocated, so a FLAT access is counted like a global one."""
    return Queue.VECTOR if tgsplit and queue == Queue.FLAT else queue

"""A schedule that is steered at one instruction. Only the emulator runs it, and with no observer."""

from dataclasses import dataclass

from cdna.device import Schedule


@dataclass(frozen=True)
class Delay:
    """A wave that comes to this instruction waits there for as long as any other wave can run."""

    kernel: str  # a glob
    site: int

    def steer(self, schedule: Schedule) -> "DelayedSchedule":
        return DelayedSchedule(**vars(schedule), delay=self)


@dataclass(frozen=True, kw_only=True)
class DelayedSchedule(Schedule):
    delay: Delay


def delay_of(schedule: Schedule) -> Delay | None:
    return schedule.delay if isinstance(schedule, DelayedSchedule) else None

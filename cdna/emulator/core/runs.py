"""Straight runs of arithmetic in hot code, for which the interpreter makes its checks once."""

from cdna import native
from cdna.emulator.core import sets
from cdna.emulator.core.layout import Action, Ref, ResidentWave, SlowPath, Step
from cdna.emulator.installed import stepped_tags
from cdna.native import Ptr, boolean, function, inline, u64

_STEP = native.sizeof(Step)


@function
def link_runs(steps: Ptr[Ref[Step]], count: u64) -> None:
    """The steps are in the order of their addresses. A run's handlers leave the wave on its path."""
    following = native.at(Step, 0)
    for index in range(count, 0, -1):
        step = steps[index - 1]
        is_plain = step.action == Action.ALU and step.pure and not step.switches
        if is_plain and not step.slow_path & (SlowPath.ALWAYS | stepped_tags()):
            step.run, step.run_touches = 1, step.touches
            is_next = step.next == following and native.address(following) - native.address(step) == _STEP
            if is_next and following.run:
                step.run = following.run + 1
                sets.include(step.run_touches, following.run_touches)
        following = step


@inline
def may_run(slot: ResidentWave, step: Step) -> boolean:
    reasons = SlowPath.ALL_FOLLOWED | SlowPath.SKIPPING | SlowPath.INDEXING
    return step.run != 0 and not slot.slow_path & reasons and not sets.overlap(step.run_touches, slot.pending)


@inline
def run(slot: ResidentWave, step: Step) -> Step:
    """Gives the step after the run."""
    steps, count = native.pointer(Step, step), u64(step.run)
    slot.executed += count
    for index in range(count):
        native.call(steps[index].handler, None, slot, steps[index])
    following: Step = steps[count - 1].next
    return following

"""The checker of streams for a real GPU, where launches overlap and only the probes see flags."""

from __future__ import annotations

from collections.abc import Callable
from itertools import product

from engines.gaps import GapKind
from engines.result import EngineResult
from engines.streams.checker import Hazard, StreamChecker
from engines.streams.interleaving import has_stamps, interleaved
from engines.streams.observer import Touch, Use
from engines.streams.ranges import overlaps
from engines.streams.replay import Step
from engines.streams.system import SystemChecker

_WIDEST_FLAG = 8


class GpuChecker(SystemChecker):
    """A launch comes when it has ended, with all of its events. `is_busy` says whether any is to come."""

    def __init__(self, is_busy: Callable[[], bool]) -> None:
        super().__init__()
        self._is_busy = is_busy

    def evidence(self) -> EngineResult:
        return StreamChecker.evidence(self) if self._is_busy() else super().evidence()

    def _report(self, hazard: Hazard) -> None:
        if self._has_flags and hazard.number > self._announced.get(hazard.earlier.actor, 0):
            super()._report(hazard)
        else:
            StreamChecker._report(self, hazard)

    def _decide(self) -> None:
        if self._undecided and self._has_unseen_flags():
            for hazard, _, _ in self._undecided:
                gap = GapKind.FLAGS_UNSEEN.gap(first=hazard.earlier.name, second=hazard.later.name)
                self._gaps[gap] = None
            self._undecided = []
        super()._decide()

    def _in_order(self) -> list[Step]:
        return list(interleaved(super()._in_order()))

    def _has_unseen_flags(self) -> bool:
        """Whether a launch may have waited for a write whose place among the stamps is not known."""
        steps = list(self._steps.values())
        stamped = [step for step in steps if has_stamps(step)]
        listeners = [step for step in steps if step.operation.listens()]
        if not (stamped or listeners):
            return False
        devices = {step.recording.device for step in stamped if step.recording}
        if self._is_busy() or len(devices) > 1 or not all(step.recording for step in listeners):
            return True
        heard = [
            touch for step in listeners for touch in step.operation.touches if touch.use is not Use.WRITE
        ]
        signals = [
            touch
            for hazard, _, _ in self._undecided
            for pair in hazard.touches
            for operation, touch in zip((hazard.earlier, hazard.later), pair, strict=True)
            if not operation.signals() and _is_one_word(touch)
        ]
        return any(self._placements[touch.buffer].device is None for touch in heard) or any(
            first.buffer == second.buffer and any(overlaps(first.ranges, second.ranges))
            for first, second in product(heard, signals)
        )


def _is_one_word(touch: Touch) -> bool:
    return touch.use is Use.WRITE and touch.ranges[-1][1] - touch.ranges[0][0] <= _WIDEST_FLAG

"""Finds instructions that are too close only when a branch skips the code between them, if a wave takes it.

Compilers leave such paths behind branches that real launches never take. Which sites ran cannot tell
whether one was taken, so `engines/wait_states.py` leaves these pairs to this checker.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cdna.device import Fault
from cdna.emulator.core.layout import ResidentWave, Step
from cdna.emulator.observer import Handle, KernelCode, Observer, Reported, RunningDispatch
from cdna.isa import Instruction
from cdna.native import Struct, inline, u64
from engines.checkers.original import original_kernel
from engines.faults import CheckerFault, FaultExplainer
from engines.findings import Finding
from engines.wait_states import hazardous_pairs, wait_state_finding
from engines.waitcheck.spacing import TooClose


@dataclass(frozen=True, kw_only=True)
class SkippedWaitStates(CheckerFault):
    pair: TooClose  # at the addresses of the original, if the kernel is patched

    def finding(self, explainer: FaultExplainer) -> Finding:
        return wait_state_finding(self.pair, explainer.code, explainer.launch.kernel)


class _Path(Struct):
    last: u64  # the latest tagged site that the wave ran


_HANDLE: Handle[_Path, Any, Any] = Handle(_Path)


class _SkippedWaitStates(Observer):
    def select(self, program: KernelCode, found: Mapping[int, Instruction]) -> Mapping[int, int]:
        kernel, wanted = original_kernel(program), set[int]()
        if kernel is None:
            return {}
        for pair in hazardous_pairs(kernel.sites):
            for skip in pair.skips:
                wanted.update(map(kernel.running, (pair.producer, *skip)))
        return dict.fromkeys(wanted & found.keys(), 1)

    @inline
    def start_wave(self, slot: ResidentWave) -> None:
        _HANDLE.wave(slot).last = 0

    @inline
    def before_step(self, slot: ResidentWave, step: Step) -> None:
        if _HANDLE.is_tagged(step):
            _HANDLE.report(slot, 0, step.site, _HANDLE.wave(slot).last)
            _HANDLE.wave(slot).last = step.site

    def faults(self, reported: Sequence[Reported], run: RunningDispatch) -> Iterable[Fault]:
        kernel = original_kernel(run.program) if reported else None
        if kernel is None:
            return
        edges, ran = {(each.other, each.site): each for each in reported}, {each.site for each in reported}
        for pair in hazardous_pairs(kernel.sites):
            needed = [(kernel.running(skip.branch), kernel.running(skip.target)) for skip in pair.skips]
            if needed and kernel.running(pair.producer) in ran and edges.keys() >= {*needed}:
                yield edges[needed[0]].to(SkippedWaitStates, pair=pair)


CHECKER = _SkippedWaitStates(_HANDLE)

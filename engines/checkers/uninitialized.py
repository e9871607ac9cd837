"""Finds values from memory that nothing wrote which reach a result, an address or a branch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cdna.codeobject.shared_arrays import shared_layout
from cdna.device import Fault
from cdna.emulator.observer import Reported, RunningDispatch
from engines.checkers.poison import Use
from engines.checkers.poison.state import MARK
from engines.checkers.poison.tracker import PoisonTracker
from engines.faults import FaultExplainer, ValueFault
from engines.findings import Bytes, Finding, FindingKind
from engines.races import bytes_at

_SPACES = ("lds", "global", "scratch")  # in the order of poison.memory.UNWRITTEN


@dataclass(frozen=True, kw_only=True)
class UninitializedUse(ValueFault):
    """`origin` is the load."""

    use: Use
    space: str
    address: int  # of the first unwritten bytes that the load met
    size: int

    def finding(self, explainer: FaultExplainer) -> Finding:
        memory = Bytes(buffer=None, start=self.address, size=self.size)
        if self.space == "global":
            memory = bytes_at(explainer.device, self.address, self.size)
            subject = f"Nothing has written the part of {memory.buffer or 'the buffer'} that is read"
        elif self.space == "lds":
            subject = "No wave has written the LDS that is read"
        else:
            subject = "The thread has not written the local variable that is read"
        return explainer.finding(
            self,
            FindingKind.UNINITIALIZED_READ,
            f"{subject}, and its value reaches {self.use.phrase}.",
            space=self.space,
            accesses=explainer.accesses(self, "read", "use"),
            bytes=memory,
        )


def _is_no_padding(copy: Reported, reported: Sequence[Reported], run: RunningDispatch) -> bool:
    """Whether a short copy comes from an array of numbers, and was not reported as a long one already."""
    as_result = copy.kind - Use.COPY + Use.STORE, copy.site, copy.other
    array = shared_layout(run.program.code, run.program.kernel.name).at(copy.detail)
    is_new = all((each.kind, each.site, each.other) != as_result for each in reported)
    # Dynamic LDS and arrays of bytes may be the storage of anything.
    numbers = array.numbers if array and array.size else None
    return is_new and numbers is not None and numbers.scalar != "char" and numbers.lanes == 1


class _Uninitialized(PoisonTracker):
    def faults(self, reported: Sequence[Reported], run: RunningDispatch) -> Iterable[Fault]:
        for each in reported:
            space, use = divmod(each.kind, len(Use))
            if each.kind != MARK and (use != Use.COPY or _is_no_padding(each, reported, run)):
                yield each.to(
                    UninitializedUse,
                    origin=each.other,
                    use=Use(use),
                    space=_SPACES[space],
                    address=each.detail,
                    size=each.size,
                )


CHECKER = _Uninitialized()

"""The quarantine's handler for what fuzzing finds. A case's option "fuzz" names its target."""

from __future__ import annotations

from functools import partial

from fuzz.targets.target import TargetResult, check_case
from patcher import shrink
from patcher.triage import HANDLER as PATCHER
from patcher.triage import embedded_case, regression_case
from quarantine.entry import Failure, FailureCase
from quarantine.reduction import Reduction, shrink_bytes
from wavesan_support import bounded
from wavesan_support.commandline import counted

HANDLER_NAME = "fuzz"
CHECK_SECONDS = 60


def check_case_bounded(target: str, case: FailureCase) -> TargetResult:
    run = bounded.call(partial(check_case, target, case), bounded.Limits(CHECK_SECONDS))
    failure = Failure("aborted", f"The {target} target {run.reason}.", f"{target}: {run.cause}")
    return run.value or TargetResult("", failure, run.log)


def _is_object(case: FailureCase) -> bool:
    return bool(case.options["fuzz"] == "patcher")


class FuzzHandler:
    def replay(self, case: FailureCase) -> Failure | None:
        return check_case_bounded(case.options["fuzz"], case).failure

    def minimize(self, reduction: Reduction) -> None:
        (shrink.shrink if _is_object(reduction.best) else shrink_bytes)(reduction)

    def measure(self, case: FailureCase) -> str:
        return PATCHER.measure(case) if _is_object(case) else counted(len(case.data), "byte")

    def excerpt(self, data: bytes, kernel: str | None, site: int | None) -> list[str]:
        return PATCHER.excerpt(data, kernel, site)

    def regression(self, case: FailureCase, failure: Failure) -> str:
        if _is_object(case):
            return regression_case(case, failure, self.replay)
        return embedded_case(failure, [f"fuzz: {case.options['fuzz']}"], case.data)


HANDLER = FuzzHandler()

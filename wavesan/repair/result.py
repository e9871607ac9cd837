"""What `wavesan fix` answers with, as data and as text."""

from msgspec import Struct

from engines.findings import Access, Finding
from patcher.outcome import Outcome
from wavesan.errors import counted
from wavesan.repair.edits import RepairKind
from wavesan.report import wording
from wavesan.report.model import VERSION, Report, Verdict
from wavesan.report.text import Style, render_report

_REPAIRS_SHOWN = 20
_NAMES = {
    RepairKind.WAIT: "a wait before",
    RepairKind.WAIT_STATES: "wait states before",
    RepairKind.BARRIER: "a barrier before",
    RepairKind.RELEASE: "a release fence before",
    RepairKind.ACQUIRE: "an acquire fence before",
    RepairKind.SCOPE: "a wider scope at",
}


class RepairMade(Struct, frozen=True, kw_only=True):
    kind: RepairKind
    kernel: str
    offset: int  # of the instruction before which the code went, or that it replaced
    file: str | None
    line: int | None
    code: tuple[str, ...]
    cost: int  # in added instructions


class FixResult(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    verdict: Verdict  # of the repaired object
    outcome: Outcome
    reason: str
    out: str | None  # None if nothing was written
    repairs: tuple[RepairMade, ...]
    unrepaired: tuple[Finding, ...]
    diff: str | None = None
    report: Report  # the check of the repaired object


def render(result: FixResult, style: Style) -> str:
    lines = []
    shown = result.repairs[: style.limit(_REPAIRS_SHOWN)]
    for repair in shown:
        access = Access(kernel="", offset=repair.offset, instruction="", file=repair.file, line=repair.line)
        place = f"{wording.location(access)}  {result.report.context.source(access)}".rstrip()
        kernel = style.shorten(result.report.context.kernel(repair.kernel))
        lines += [
            style.paint(f"repair: {_NAMES[repair.kind]} {style.shorten(place)}"),
            style.paint(f"  kernel  {kernel}"),
            style.paint(f"  code    {'; '.join(repair.code)}, at {repair.offset:#x}"),
            f"  cost    {counted(repair.cost, 'instruction')}",
            "",
        ]
    if hidden := len(result.repairs) - len(shown):
        lines += [f"and {counted(hidden, 'more repair')} (--all shows them)", ""]
    if result.diff:
        lines += ["This change to the source was compiled, and passes the same check:"]
        lines += [*map(style.paint, result.diff.splitlines()), ""]
    if result.unrepaired:
        lines += ["These findings are not repaired:", ""]
    return "\n".join([*lines, render_report(result.report, style), style.paint(result.reason)])

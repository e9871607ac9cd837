"""Warns of missing waits for registers. A probe's wait fills them in time, so the run cannot show them."""

from collections.abc import Collection, Iterator
from functools import partial

from msgspec.structs import replace

from cdna.codeobject import CodeObject
from engines.findings import Finding, Severity
from engines.locations import describe
from engines.sites import Sites
from engines.waitcheck import wording
from engines.waitcheck.uses import missing_waits

_HIDDEN = "The probes' own waits hide this, and any race that it leads to; record-replay can check it."


def hidden_waits(code: CodeObject, sites: Sites, executed: Collection[int]) -> Iterator[Finding]:
    """For the loads that ran. They are warnings, since the path to the use may never have been taken."""
    place = partial(describe, code, sites.graph.kernel)
    for fix in missing_waits(sites.program, sites.graph):
        for use, finding in zip(fix.uses, wording.early_uses(fix, place), strict=True):
            if use.load.address in executed:
                yield replace(finding, severity=Severity.WARNING, message=f"{finding.message} {_HIDDEN}")

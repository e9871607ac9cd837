"""What an engine answers with, and how several answers become one."""

from collections.abc import Callable, Hashable, Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from engines.findings import Finding, Missing, Severity
from engines.gaps import IDLE, Gap


class Coverage(Struct, frozen=True, kw_only=True):
    dispatches: int = 0
    sites: int = 0
    sites_executed: int = 0
    records: int = 0
    dropped: int = 0


class EngineResult(Struct, frozen=True, kw_only=True):
    """All that an engine learnt from one code object."""

    findings: tuple[Finding, ...] = ()
    coverage: Coverage = Coverage()
    gaps: tuple[Gap, ...] = ()
    notes: tuple[str, ...] = ()  # sampling, blind spots and the like: reported, and no gap
    worked: frozenset[str] = frozenset()  # the kernels that ran and were not idle
    wave_instructions: int = 0
    same_value_stores: int = 0
    static: bool = False  # nothing ran: the code was only analysed or patched


def key_of(finding: Finding) -> Hashable:
    """Equal for the instances of one finding."""
    return finding.kind, finding.space, frozenset((each.kernel, each.offset) for each in finding.accesses)


def merge_findings(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """One finding for each kind and set of sites, with the counts added up.

    An instance that names a particular edge is preferred to one that met the two accesses unconnected,
    and an error to a warning.
    """
    result: dict[object, Finding] = {}
    for finding in findings:
        key = key_of(finding)
        if known := result.get(key):
            better = known.missing == Missing.ORDERING and finding.missing != Missing.ORDERING
            if finding.severity is not known.severity:
                better = finding.severity is Severity.ERROR
            finding = replace(finding if better else known, count=known.count + finding.count)
        result[key] = finding
    return tuple(result.values())


def merge_schedules(*results: EngineResult) -> EngineResult:
    """Several runs of one object. A pair of sites stays one finding, and no site is counted twice.

    The notes are those of the first run that has any, since a later run's repeat them with other numbers.
    """
    whole = _merge(results, count_sites=lambda counts: max(counts, default=0))
    notes = next((each.notes for each in results if each.notes), ())
    gaps = tuple(gap for gap in whole.gaps if gap.kind not in IDLE or gap.kernel not in whole.worked)
    return replace(whole, findings=merge_findings(whole.findings), gaps=gaps, notes=notes)


def merge_objects(*results: EngineResult) -> EngineResult:
    """The results of different objects, whose sites and findings are distinct even at equal addresses."""
    return _merge(results, count_sites=sum)


def _merge(results: Sequence[EngineResult], count_sites: Callable[[Iterable[int]], int]) -> EngineResult:
    parts = [each.coverage for each in results]
    return EngineResult(
        findings=tuple(finding for each in results for finding in each.findings),
        coverage=Coverage(
            dispatches=sum(part.dispatches for part in parts),
            sites=count_sites(part.sites for part in parts),
            sites_executed=count_sites(part.sites_executed for part in parts),
            records=sum(part.records for part in parts),
            dropped=sum(part.dropped for part in parts),
        ),
        gaps=tuple(dict.fromkeys(gap for each in results for gap in each.gaps)),
        notes=tuple(dict.fromkeys(note for each in results for note in each.notes)),
        worked=frozenset[str]().union(*(each.worked for each in results)),
        wave_instructions=sum(each.wave_instructions for each in results),
        same_value_stores=sum(each.same_value_stores for each in results),
        static=bool(results) and all(each.static for each in results),
    )

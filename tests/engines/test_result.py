import pytest

from engines.findings import Access, Finding, FindingKind, Severity
from engines.gaps import GapKind
from engines.result import Coverage, EngineResult, merge_objects, merge_schedules

RACE = Finding(
    kind=FindingKind.RACE, severity=Severity.ERROR, accesses=(Access(kernel="k", offset=8, instruction=""),)
)


def result(sites, executed, note):
    coverage = Coverage(dispatches=1, sites=sites, sites_executed=executed, records=10)
    return EngineResult(findings=(RACE,), coverage=coverage, gaps=(GapKind.NO_DISPATCH.gap(),), notes=(note,))


@pytest.mark.parametrize(
    ("merge", "sites", "executed", "counts", "notes"),
    [(merge_schedules, 5, 4, [2], ("a",)), (merge_objects, 10, 7, [1, 1], ("a", "b"))],
)
def test_sites_are_shared_by_schedules_and_not_by_objects(merge, sites, executed, counts, notes):
    whole = merge(result(5, 3, "a"), result(5, 4, "b"))
    assert whole.coverage == Coverage(dispatches=2, sites=sites, sites_executed=executed, records=20)
    assert ([each.count for each in whole.findings], whole.notes, len(whole.gaps)) == (counts, notes, 1)


def test_a_merged_result_is_static_only_if_every_part_is():
    static = EngineResult(static=True)
    assert [merge_objects(*parts).static for parts in ([], [static], [static, EngineResult()])] == [
        False,
        True,
        False,
    ]


def test_braces_in_a_fact_stay_text():
    assert "{pid}" in GapKind.WORK_NEVER_RAN.gap(program="{pid}").text

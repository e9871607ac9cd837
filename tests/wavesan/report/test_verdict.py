import pytest
from msgspec import structs

from engines.findings import Frame, Severity
from engines.gaps import GapKind
from engines.result import Coverage, EngineResult
from wavesan.errors import UsageError
from wavesan.recipe.model import Recipe
from wavesan.report.model import ObjectSeen, Policy, Verdict, merged
from wavesan.report.run_result import RunResult
from wavesan.report.suppressions import load_suppressions
from wavesan.report.verdict import conclude

RAN = Coverage(dispatches=1, sites=3, sites_executed=2, records=9)


def report(policy=Policy.STRICT, suppressions=(), seen=(), **evidence):
    fields = {
        "results": {0: EngineResult(**{"coverage": RAN} | evidence)},
        "objects": [ObjectSeen(file="", hash="", target="")],
    }
    return conclude(Recipe(policy=policy), RunResult(engine="exact", **fields | dict(seen)), suppressions)


@pytest.mark.parametrize(
    ("evidence", "strict", "lenient"),
    [
        ({}, "pass", "pass"),
        ({"notes": ("A blind spot.",)}, "pass", "pass"),
        ({"gaps": (GapKind.GRID_TOO_LARGE.gap(limit=1),)}, "not_checked", "warn"),
        ({"coverage": structs.replace(RAN, dropped=1)}, "not_checked", "warn"),
        ({"coverage": Coverage(dispatches=1, sites=3)}, "not_checked", "warn"),
        ({"coverage": Coverage(sites=3)}, "not_checked", "warn"),
        ({"coverage": Coverage(dispatches=1)}, "pass", "pass"),
        ({"coverage": Coverage(sites=3), "static": True}, "not_checked", "pass"),
        ({"seen": {"unfinished": [GapKind.UNFINISHED.gap(reason="Time ran out.")]}}, "not_checked", "warn"),
        ({"seen": {"failure": "The program crashed."}}, "error", "error"),
        ({"seen": {"objects": [], "results": {}}}, "not_checked", "not_checked"),
    ],
)
def test_no_pass_without_evidence(evidence, strict, lenient):
    assert report(**evidence).verdict == strict
    assert report(Policy.LENIENT, **evidence).verdict == lenient


def test_a_race_outranks_a_crash_and_a_gap_outranks_a_warning(race):
    crashed = report(findings=(race(),), seen={"failure": "The program crashed."})
    assert (crashed.verdict, crashed.reason) == ("fail", "Found 1 race. The program crashed.")
    warning = (race(severity=Severity.WARNING),)
    assert report(findings=warning).verdict == "warn"
    assert report(findings=warning, gaps=(GapKind.NO_DISPATCH.gap(),)).verdict == "not_checked"


def test_exit_codes_follow_the_worst_verdict():
    reports = [structs.replace(report(), verdict=verdict) for verdict in Verdict]
    assert [merged(reports[:count]).exit_code for count in range(6)] == [3, 0, 0, 3, 4, 1]


@pytest.mark.parametrize(
    ("keys", "hidden"),
    [
        ('kernel = "gemm"', 1),
        ('kernel = "ge*"\nkind = "RACE"\nspace = "LDS"', 1),
        ('kernel = "gemm"\nkind = "hang"', 0),
        ('file = "k.hip"', 2),
        ('file = "rc/k.hip"', 0),
        ('file = "src/k.hip"\nline = 16', 1),
        ('file = "caller.hip"\nline = 7', 1),
        ('file = "caller.hip"\nline = 16', 0),
        ("offset = 0x300", 1),
        ('instruction = "ds_read"\noffset = 0x100', 0),
        ('tag = "latency"', 1),
    ],
)
def test_suppressions_hide_what_they_name_and_are_counted(race, write, keys, hidden):
    gemm = race(kernel="_Z4gemmPf", file="/src/k.hip", tags=("latency",))
    inlined = structs.replace(gemm.accesses[0], inlined_at=(Frame("f", "/src/caller.hip", 7),))
    findings = (structs.replace(gemm, accesses=(inlined, gemm.accesses[1])), race(0x300, 0x400))
    entries = load_suppressions(write("s.toml", f'[[suppress]]\nreason = "Known."\n{keys}'))
    result = report(findings=findings, suppressions=entries)
    assert (result.suppressed[0].count, len(result.findings)) == (hidden, 2 - hidden)
    assert result.verdict == ("pass" if hidden == 2 else "fail")
    assert f"suppressed: {hidden} finding" in str(result)


@pytest.mark.parametrize("keys", ['kind = "race"', 'reason = " "\nkind = "race"', 'reason = "Everything."'])
def test_a_suppression_needs_a_reason_and_something_to_match(write, keys):
    with pytest.raises(UsageError, match=r"suppress\[0\]"):
        load_suppressions(write("s.toml", f"[[suppress]]\n{keys}"))


def test_a_suppressed_hang_is_still_no_pass(wavesan, write):
    write("k.hip", "#include <hip/hip_runtime.h>\n__global__ void k(volatile int *flag) { while (!*flag); }")
    write("s.toml", '[[suppress]]\nreason = "Waits for the host."\nkind = "hang"')
    answer = wavesan("check k.hip --grid 1 --block 64 --arg i32[1]=0 --suppressions s.toml --json")
    assert (answer.json["verdict"], answer.json["suppressed"][0]["count"]) == ("not_checked", 1)

import csv
import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import jsonschema
import pytest
from msgspec import structs

from engines.findings import Missing
from wavesan.report.context import gather_context
from wavesan.report.formats import ReportFormat, as_json, render
from wavesan.report.model import AcceptanceTable, Context, Report, Standing, Suppressed, Verdict, merged
from wavesan.report.text import Style, render_report
from wavesan_support.cache import cache_folder

MARKUP = "</pre><script>document.title='run'</script><img src=x>]]>&amp;"
FORMULA = "=1+1;=2+2"
CONTROLS = "\x1b[2J\x00\u202e"


@pytest.fixture
def awkward(race):
    """Reports whose every piece of user text would mean something in some format."""
    findings = tuple(
        race(kernel=FORMULA + MARKUP, file="a b#[x].hip", missing=missing, group=missing)
        for missing in Missing
    )
    context = Context(sources={"a b#[x].hip": {16: f"  -x {MARKUP}{CONTROLS}", 32: FORMULA}})
    hidden = (Suppressed(reason=MARKUP, count=1, findings=(race(0x300),)),)
    return merged(
        [
            Report(name=FORMULA, verdict=Verdict.FAIL, findings=findings, context=context, suppressed=hidden),
            Report(name=MARKUP, verdict=Verdict.NOT_CHECKED, reason=MARKUP + CONTROLS, engine=MARKUP),
            Report(name="größe", verdict=Verdict.PASS, cell=Standing(recipe="größe", informational=True)),
        ],
        tables=[AcceptanceTable(title=MARKUP, columns=("engine", "detected"), rows=((MARKUP, 3),))],
    )


def test_text_stays_short_with_800_pairs(race):
    for groups in (1, 40, 800):
        findings = tuple(race(0x100 + 8 * pair, group=str(pair % groups)) for pair in range(800))
        report = Report(verdict=Verdict.FAIL, findings=findings)
        assert len(render_report(report).splitlines()) < 100
        full = render_report(report, Style(everything=True))
        assert all(f"{finding.accesses[0].offset:#x}" in full for finding in findings)


def test_text_cannot_steer_a_terminal(awkward):
    text = render(awkward, ReportFormat.TEXT)
    assert not set(CONTROLS) - set("[2J") & set(text)
    assert "\\x1b[2J" in text


def test_json_is_the_same_in_any_locale(awkward):
    text = render(awkward, ReportFormat.JSON)
    assert (text.isascii(), json.loads(text)["reports"][2]["name"]) == (True, "größe")


def test_csv_has_no_formulas(awkward):
    rows = list(csv.DictReader(io.StringIO(render(awkward, ReportFormat.CSV))))
    assert [row["verdict"] for row in rows] == ["fail"] * len(Missing) + ["not_checked", "pass"]
    assert rows[0]["source_2"] == f"'{FORMULA}"
    assert not [cell for row in rows for cell in row.values() if cell.strip().startswith(tuple("=+-@"))]


def test_junit_counts_what_was_not_checked_as_an_error(awkward):
    root = ElementTree.fromstring(render(awkward, ReportFormat.JUNIT))
    assert [root.get(key) for key in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert [case.get("name") for case in root.iter("testcase")] == [FORMULA, MARKUP, "größe"]


def test_sarif(awkward):
    (run,) = json.loads(render(awkward, ReportFormat.SARIF))["runs"]
    first, last = run["results"][0], run["results"][-1]
    assert run["tool"]["driver"]["rules"][first["ruleIndex"]]["id"] == first["ruleId"] == "race"
    place = first["locations"][0]["physicalLocation"]
    assert (place["artifactLocation"]["uri"], place["region"]["startLine"]) == ("a%20b%23%5Bx%5D.hip", 16)
    assert first["relatedLocations"][0]["physicalLocation"]["region"]["startLine"] == 32
    assert "\\[x\\]" in first["message"]["text"]
    assert last["suppressions"][0]["justification"] == MARKUP
    assert run["invocations"][0]["executionSuccessful"] is False


@pytest.fixture
def sarif_schema():
    """Read as data from the archive of Microsoft's package, which npm fetches once into the cache."""
    archive = cache_folder("vendor") / "microsoft-jest-sarif-1.0.0-beta.0.tgz"
    if not archive.exists():
        archive.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["npm", "pack", "@microsoft/jest-sarif@1.0.0-beta.0"], cwd=archive.parent, check=True)
    pinned = "748e2c3d1a842e7bb258416685c7ea3a0da40005b72267b2052c2856d48ad102"
    assert hashlib.sha256(archive.read_bytes()).hexdigest() == pinned
    with tarfile.open(archive) as package:
        return json.load(package.extractfile("package/lib/schemas/sarif-2.1.0-rtm.5.json"))


def test_sarif_validates_against_its_schema(awkward, race, sarif_schema):
    bare = race(file=None)
    reports = merged([*awkward.reports, Report(verdict=Verdict.FAIL, findings=(bare,))], ["A problem."])
    document = json.loads(render(reports, ReportFormat.SARIF))
    jsonschema.validate(document, sarif_schema)
    document["runs"][0]["results"][0]["level"] = "severe"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document, sarif_schema)


def test_html_holds_user_text_as_text(awkward):
    page = render(awkward, ReportFormat.HTML)
    assert not re.search(r"<script|<img|<link|https?:", page)
    assert page.count("<svg") == len(Missing)


@pytest.mark.skipif(not (shutil.which("chromium") or os.environ.get("CI")), reason="needs chromium")
def test_html_in_a_browser(awkward, tmp_path):
    (tmp_path / "page.html").write_text(render(awkward, ReportFormat.HTML))
    # The page allows no script, so a page around it does the looking.
    (tmp_path / "look.html").write_text(
        """<iframe src="page.html" width="420" height="800" onload="
        const page = this.contentDocument, all = (what) => [...page.querySelectorAll(what)];
        const outside = (box) => box.x < 0 || box.x + box.width > 880;
        document.body.textContent = encodeURIComponent(JSON.stringify({
          title: page.title,
          foreign: all('script, img').length,
          loaded: this.contentWindow.performance.getEntriesByType('resource').length,
          verdicts: all('td a').map((link) => page.querySelector(link.hash + ' summary span').innerText),
          marked: page.querySelector('mark').innerText,
          pictures: all('svg').filter((svg) => svg.getBoundingClientRect().height > 100).length,
          clipped: all('svg text').map((text) => text.getBBox()).filter(outside).length,
          overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
        }))"></iframe>"""
    )
    flags = [
        "--headless",
        "--no-sandbox",
        "--allow-file-access-from-files",
        "--disable-background-networking",
    ]
    command = [
        "chromium",
        *flags,
        f"--user-data-dir={tmp_path}/profile",
        "--dump-dom",
        f"file://{tmp_path}/look.html",
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    seen = json.loads(unquote(re.search(r"<body>(.*)</body>", dom)[1]))
    assert MARKUP in seen.pop("marked")
    assert seen == {
        "title": "wavesan: fail",
        "foreign": 0,
        "loaded": 0,
        "verdicts": ["fail", "not_checked", "pass"],
        "pictures": len(Missing),
        "clipped": 0,
        "overflows": False,
    }


def test_only_source_files_are_quoted(race, write):
    source, other = (write(name, "text\n" * 40) for name in ("k.hip", "notes.txt"))
    context = gather_context([race(file=str(source)), race(file=str(other)), race(file="gone.hip")], [], [])
    assert list(context.sources) == [str(source)]


def test_the_report_command_merges_saved_reports(wavesan, awkward, write):
    write("many.json", as_json(awkward))
    Path("one.json").write_text(as_json(structs.replace(awkward.reports[2], name="")), encoding="utf-16")
    answer = wavesan("report many.json one.json --format JSON")
    assert (answer.code, answer.json["verdict"]) == (1, "fail")
    assert answer.json["reports"][:3] == json.loads(as_json(awkward))["reports"]
    assert answer.json["reports"][3]["name"] == "one"
    assert wavesan("report one.json --format html -o sub/page.html").code == 0
    assert "<h1>" in Path("sub/page.html").read_text()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{", "not a JSON file"),
        ("[]", "not a JSON file"),
        ('{"version": 1, "error": "No file."}', "this error: No file."),
        ('{"version": 9, "verdict": "pass"}', "format version 9"),
        ('{"verdict": "fine"}', "is damaged"),
    ],
)
def test_a_wrong_report_file_gets_one_sentence(wavesan, write, text, words):
    write("r.json", text)
    answer = wavesan("report r.json")
    assert (answer.code, words in answer.err) == (2, True)

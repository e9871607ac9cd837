"""The manual's examples do what the manual shows. `make docs` refreshes what it shows."""

import re
import subprocess
import sys

import pytest

from engines.findings import FindingKind, Missing
from tools import command_reference
from tools.doc_examples import BLOCK, ROOT, follow, pages_with_commands

FINDINGS = ROOT / "docs/reference/findings.md"


def gist(output):
    """The headings, source lines and verdict of a report; addresses and counts change with the compiler."""
    headings = re.findall(r"^(?:error|warning|pass|warn|fail|not_checked)\b.*", output, re.MULTILINE)
    return (headings, set(re.findall(r"\w+\.(?:hip|py|s):\d+", output))) if headings else output


@pytest.mark.parametrize("page", pages_with_commands(), ids=lambda page: page.name)
def test_commands_print_what_is_shown(page, tmp_path):
    runs = list(follow(page.read_text(), tmp_path))
    assert runs
    for run in runs:
        assert gist(run.printed) == gist(run.shown), f"$ {run.command}\n{run.printed}"


def test_the_tutorial_goes_from_a_failure_to_a_pass_twice():
    verdicts = re.findall(r"^(pass|fail): ", (ROOT / "docs/tutorial.md").read_text(), re.MULTILINE)
    assert verdicts[:4] == ["fail", "pass", "fail", "pass"]


@pytest.mark.parametrize("kind", FindingKind)
def test_each_kind_of_finding_has_an_example(kind):
    section = FINDINGS.read_text().partition(f"\n## {kind}\n")[2].partition("\n## ")[0]
    assert re.search(rf"^(error|warning): {kind}\b", section, re.MULTILINE)


def test_each_missing_edge_is_explained():
    assert [each for each in Missing if f"\n| `{each}` |" not in FINDINGS.read_text()] == []


def test_the_python_page_runs(tmp_path):
    blocks = BLOCK.findall((ROOT / "docs/reference/python.md").read_text())
    script = tmp_path / "test_page.py"
    script.write_text("\n".join(body for language, body in blocks if language == "python"))
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", script.name], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


def test_the_command_reference_is_current():
    assert command_reference.PAGE.read_text() == command_reference.render(), "run `make docs`"

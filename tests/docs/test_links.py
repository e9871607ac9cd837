"""Every link, anchor, file and make target that the manual or the code cites exists."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])
PACKAGES = ["wavesan_support", "quarantine", "cdna", "patcher", "engines", "wavesan", "fuzz", "corpora"]
FOLDERS = [*PACKAGES, "benchmarks", "docs", "examples", "tests", "tools"]
# These name places in the user's state or cache folder, or in a matrix's results.
NOT_IN_THE_REPOSITORY = {"wavesan/quarantine", "fuzz/TARGET"}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return re.sub(r"^ *```.*?^ *```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def links(page):
    """The file and the anchor of each link into the repository."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def exists(file, anchor):
    return file.exists() and (not anchor or anchor in anchors(file))


@each_page
def test_links_lead_somewhere(page):
    assert [link for link in links(page) if not exists(*link)] == []


@each_page
def test_cited_files_and_make_targets_exist(page):
    text = page.read_text()
    paths = set(re.findall(rf"(?<![\w/.-])(?:{'|'.join(FOLDERS)})/[\w/.-]*\w", text)) - NOT_IN_THE_REPOSITORY
    paths |= {
        f"tests/long/test_{name.replace('-', '_')}.py" for name in re.findall(r"make long-([a-z-]+)", text)
    }
    assert [path for path in paths if "NAME" not in path and not (ROOT / path).exists()] == []
    targets = set(re.findall(r"(?:^|`)make ([a-z]+)(?:`| +#|$| [A-Z])", text, re.MULTILINE))
    assert targets <= set(re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(), re.MULTILINE))


def test_pages_that_the_code_cites_exist():
    cited = {
        (str(file.relative_to(ROOT)), path, anchor)
        for folder in FOLDERS
        for file in (ROOT / folder).rglob("*")
        if file.suffix in (".py", ".c", ".h", ".hip", ".s", ".toml", ".json", ".sh")
        for path, anchor in re.findall(r"\b(docs/[\w/-]+\.md)#?([\w-]*)", file.read_text(errors="replace"))
    }
    assert cited
    assert [each for each in cited if not exists(ROOT / each[1], each[2])] == []


def test_every_page_can_be_reached_from_the_readme():
    reached, pending = set(), [ROOT / "README.md"]
    while pending:
        reached.add(page := pending.pop())
        pending += [file for file, _ in links(page) if file in PAGES and file not in reached]
    assert set(PAGES) - reached == set()

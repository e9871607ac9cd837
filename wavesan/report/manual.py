"""Finds the manual's explanation of each kind of finding. A wheel has the manual inside this package."""

import re
from functools import cache
from pathlib import Path

from engines.findings import FindingKind

_PAGE = "docs/reference/findings.md"


@cache
def findings_page() -> Path:
    """Each kind has a section there, whose anchor is the kind's name."""
    installed, checkout = (folder / _PAGE for folder in Path(__file__).parents[1:3])
    return installed if installed.is_file() else checkout


def section_html(kind: FindingKind) -> str:
    """The section with no heading and no links, which would lead to files that a reader may not have."""
    from markdown_it import MarkdownIt  # noqa: PLC0415 (start-up: only a page needs it)

    text = findings_page().read_text() if findings_page().is_file() else ""
    section = re.search(rf"^## {kind}\n(.*?)(?=^## |\Z)", text, re.MULTILINE | re.DOTALL)
    markup: str = MarkdownIt("js-default").render(section[1] if section else "")
    return re.sub(r"</?a\b[^>]*>", "", markup)

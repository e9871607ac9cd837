"""Reads entries of revision 1, whose causes were sentences and whose options could hold a pickle."""

import re
from typing import Any

# Marks a cause that is a sentence. The entry takes a code when its failure is next recorded.
SENTENCE = "sentence: "

_PARTICULARS = re.compile(
    r"(?<!\w)'[^']*'|\"[^\"]*\"|\b0x[0-9a-fA-F]+|\b[sva]\[\d+:\d+\]|\b[sva]\d+\b|\b\d[\d,]*\b"
)
_MODULES = re.compile(r"(?<= in )(\w+\.)+(?=[\w<])")  # of a crash, which may have moved since


def migrate(document: dict[str, Any]) -> dict[str, Any]:
    """An entry's JSON in today's revision. A pickle is dropped unread: the option `engine` says as much."""
    for sample in [] if "revision" in document else filter(None, map(document.get, ("sample", "minimized"))):
        sample["options"].pop("instrumenter", None)
        sample["failure"]["cause"] = SENTENCE + sample["failure"]["cause"]
    return document


def sentence_matches(stored: str, cause: str, reason: str, kernel: str | None) -> bool:
    """Whether a failure with this cause and reason would have been given the `stored` cause."""
    old = stored.removeprefix(SENTENCE)
    if old == stored or _MODULES.sub("", old) == _MODULES.sub("", cause):
        return old != stored
    kind, _, sentence = old.partition(": ")
    wanted = (old if " " in kind else sentence).lower()
    texts = (reason, reason.replace(kernel, "#")) if kernel else (reason,)
    return bool(wanted) and any(wanted.rstrip(".") in _PARTICULARS.sub("#", text).lower() for text in texts)

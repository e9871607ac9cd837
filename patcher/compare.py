"""Pairs the objects of an original file with those of its patched copy, and validates each pair."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from cdna.codeobject import CodeObjectError, Malformed, Unreadable
from cdna.codeobject.containers import Container, ContainerKind, Member, load
from patcher import validate
from patcher.destination import member_file_name
from patcher.outcome import Outcome, RequestError
from wavesan_support.limits import Limits
from wavesan_support.serve import Reporter


class _Mismatch(Exception):
    """The patched file does not have the original's shape."""


def compare(original: Path, patched: Path, *, reporter: Reporter) -> dict[str, Any] | RequestError:
    """The document that `patcher validate --json` prints. It has an "outcome" if the original is at fault."""
    problems: list[dict[str, Any]] = []
    changed = 0
    try:
        container = load(original)
        container.pick()
        reporter.limit(Limits.scaled(sum(member.size for member in container.members if member.supported)))
        for member, data in _pairs(container, patched):
            code = member.code()
            if data != code.data:
                changed += 1
                found = validate.validate(code.data, data, partial(reporter.progress, "validating"))
                problems += [_problem(each, code.sha256) for each in found]
    except Unreadable as error:
        return RequestError(str(error))
    except _Mismatch as error:
        problems.append({"check": "container", "message": str(error), "text": str(error)})
    except CodeObjectError as error:
        outcome = Outcome.MALFORMED if isinstance(error, Malformed) else Outcome.UNSUPPORTED
        return {"valid": False, "outcome": outcome.value, "reason": f"{original}: {error}", "problems": []}
    valid = "The patched code passes every check." if changed else "The code is the same as the original's."
    return {"valid": not problems, "reason": problems[0]["text"] if problems else valid, "problems": problems}


def _problem(problem: validate.Problem, sha256: str) -> dict[str, Any]:
    place = {"kernel": problem.kernel, "address": problem.address, "site": problem.site, "object": sha256}
    return {"check": str(problem.check), "message": problem.message, "text": str(problem), **place}


def _pairs(original: Container, patched: Path) -> Iterator[tuple[Member, bytes]]:
    try:
        if patched.is_dir():
            yield from _folder_pairs(original, patched)
        else:
            yield from _file_pairs(original, load(patched))
    except Unreadable:
        raise
    except CodeObjectError as error:
        raise _Mismatch(f"{patched}: {error}") from None


def _file_pairs(original: Container, patched: Container) -> Iterator[tuple[Member, bytes]]:
    if [each.label for each in original.members] != [each.label for each in patched.members]:
        raise _Mismatch("The patched file does not list the same objects as the original.")
    for old, new in zip(original.members, patched.members, strict=True):
        if old.supported and (
            original.kind is ContainerKind.OBJECT or old.sha256 != new.sha256 or old in original.pick()
        ):
            yield old, new.data()
        elif old.sha256 != new.sha256:
            raise _Mismatch(f"The object for {old.target} has changed, though it should have been skipped.")


def _folder_pairs(original: Container, folder: Path) -> Iterator[tuple[Member, bytes]]:
    members = {
        member_file_name(each.sha256, each.target): each for each in original.members if each.supported
    }
    paths = sorted(folder.glob("*.hsaco"))
    if not paths:
        raise _Mismatch(f"The folder {folder} holds no .hsaco file.")
    for path in paths:
        found = load(path)
        if path.name not in members or found.kind is not ContainerKind.OBJECT:
            raise _Mismatch(f"The file {path.name} stands for no object of the original.")
        yield members[path.name], found.members[0].data()

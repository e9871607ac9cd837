"""Suppression files: findings that their owners accept, each for a stated reason."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct, structs

from cdna.codeobject import names
from engines.findings import Access, Finding, FindingKind, Missing
from wavesan.errors import UsageError
from wavesan.recipe.tomlfile import load_toml
from wavesan.report.model import Suppressed

VERSION = 1


class Suppression(Struct, frozen=True, kw_only=True):
    """Every key that is given must match; the keys about a site must all match one access."""

    reason: str
    kind: FindingKind | None = None
    space: str | None = None
    missing: Missing | None = None
    tag: str | None = None
    group: str | None = None
    kernel: str | None = None
    file: str | None = None
    line: int | None = None
    offset: int | None = None
    instruction: Annotated[str, Meta(min_length=1)] | None = None

    def matches(self, finding: Finding) -> bool:
        return (
            self.kind in (None, finding.kind)
            and self.missing in (None, finding.missing)
            and self.group in (None, finding.group)
            and (self.space is None or self.space.strip().lower() == finding.space)
            and (self.tag is None or self.tag.strip().lower() in finding.tags)
            and any(self._matches_site(access) for access in finding.accesses)
        )

    def _matches_site(self, access: Access) -> bool:
        frames = [(access.file, access.line), *((frame.file, frame.line) for frame in access.inlined_at)]
        return (
            self.offset in (None, access.offset)
            and (self.kernel is None or names.matches(access.kernel, self.kernel))
            and (self.instruction is None or fnmatchcase(access.instruction, f"{self.instruction.lower()}*"))
            and any(self._matches_file(file) and self.line in (None, line) for file, line in frames)
        )

    def _matches_file(self, file: str | None) -> bool:
        if self.file is None:
            return True
        return file is not None and fnmatchcase(f"/{file}", "*/" + self.file.removeprefix("./").lstrip("/"))


class _File(Struct, frozen=True, kw_only=True):
    version: Annotated[int, Meta(ge=1, le=VERSION)] = VERSION
    suppress: tuple[Suppression, ...] = ()


def load_suppressions(path: Path) -> tuple[Suppression, ...]:
    entries = load_toml(path, _File, VERSION).suppress
    for index, entry in enumerate(entries):
        if not entry.reason.strip():
            raise UsageError(f"{path}: suppress[{index}] needs a reason.")
        if structs.replace(entry, reason="") == Suppression(reason=""):
            raise UsageError(f"{path}: suppress[{index}] would hide everything; add a kernel, file or kind.")
    return entries


def suppress(
    findings: Iterable[Finding], entries: tuple[Suppression, ...]
) -> tuple[tuple[Finding, ...], tuple[Suppressed, ...]]:
    """The findings that remain, and for each entry those that it was the first to match."""
    remaining: list[Finding] = []
    hidden: list[list[Finding]] = [[] for _ in entries]
    for finding in findings:
        index = next((n for n, entry in enumerate(entries) if entry.matches(finding)), None)
        (remaining if index is None else hidden[index]).append(finding)
    counts = tuple(
        Suppressed(reason=entry.reason, count=len(matched), findings=tuple(matched))
        for entry, matched in zip(entries, hidden, strict=True)
    )
    return tuple(remaining), counts

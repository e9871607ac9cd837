"""The phrases for findings that every format shares."""

import re
from collections import Counter
from pathlib import Path

from engines.findings import Access, Finding, FindingKind, Missing
from wavesan.errors import counted
from wavesan.report.model import Report, Reports, Verdict

_SPACES = {"lds": "LDS", "global": "global memory", "scratch": "scratch memory"}
_MISSING = {
    Missing.BARRIER: "a barrier is missing",
    Missing.WAIT: "a wait is missing",
    Missing.RELEASE: "a release is missing",
    Missing.ACQUIRE: "an acquire is missing",
    Missing.SCOPE: "a fence's scope is too narrow",
    Missing.ATOMICITY: "an access should be atomic",
    Missing.STREAM_ORDER: "nothing orders the streams",
    Missing.ORDERING: "nothing orders the accesses",
}
# C0 and C1 controls, bidirectional overrides, and what XML or UTF-8 cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Names and source lines come from files, and must not steer a terminal or break a document."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def title(finding: Finding) -> str:
    """Such as "race in LDS: a barrier is missing"."""
    words = str(finding.kind)
    if finding.space and finding.space != "register":
        words += f" in {_SPACES.get(finding.space, finding.space)}"
    if finding.missing and finding.kind is not FindingKind.MISSING_WAIT:
        words += f": {_MISSING[finding.missing]}"
    return words


def location(access: Access) -> str:
    """Its source line, or with no line table its address."""
    if access.file and access.line:
        return f"{short_path(access.file)}:{access.line}"
    return f"{access.offset:#x}"


def short_path(file: str) -> str:
    """Relative to the working folder, if it lies within."""
    path = Path(file)
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def summary(finding: Finding) -> str:
    """The whole finding on one line."""
    sites = " and ".join(f"{access.action} at {location(access)}".strip() for access in finding.accesses[:2])
    return f"{title(finding)} ({sites}). {finding.message}".strip()


def actor(access: Access) -> str:
    if access.wave is None:
        return ""
    if access.workgroup is None:
        return f"wave {access.wave}"
    return f"wave {access.wave} of workgroup ({', '.join(map(str, access.workgroup))})"


def memory(finding: Finding) -> str:
    span = finding.bytes
    if span is None:
        return ""
    if span.buffer is None and finding.space != "lds":
        return f"{counted(span.size, 'byte')} at address {span.start:#x}"
    extent = f"byte {span.start}" if span.size == 1 else f"bytes {span.start} to {span.start + span.size - 1}"
    return f"{extent} of {'LDS' if span.buffer is None else span.buffer or 'an unnamed buffer'}"


def times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"


def remarks(finding: Finding) -> list[str]:
    words = []
    for tag in finding.tags:
        if tag == "latency":
            apart = "" if finding.distance is None else f" ({counted(finding.distance, 'instruction')} apart)"
            words.append(f"only latency protects it{apart}")
        else:
            words.append("the racing value is never used" if tag == "value-unused" else tag)
    return words


def coverage(report: Report) -> str:
    covered = report.coverage
    if report.static:
        return f"static, nothing ran: {counted(covered.sites, 'site')}"
    words = [
        counted(covered.dispatches, "dispatch"),
        f"{covered.sites_executed:,} of {counted(covered.sites, 'site')} executed",
        counted(covered.records, "record"),
    ]
    if covered.dropped:
        words.append(f"{covered.dropped:,} dropped")
    if report.stats.same_value_stores:
        words.append(counted(report.stats.same_value_stores, "same-value store"))
    if report.stats.schedules > 1:
        words.append(counted(report.stats.schedules, "schedule"))
    return ", ".join(words)


def verdict_counts(reports: Reports) -> str:
    counts = Counter(report.verdict for report in reports.reports)
    return ", ".join(f"{counts[each]:,} {each}" for each in reversed(Verdict) if counts[each]) or "no reports"

"""The phrases for findings that every format shares."""

import re
from collections import Counter
from pathlib import Path

from cdna.device import WAVE_SIZE
from engines.findings import Access, Ending, Finding, FindingKind, Frame, LaunchSite, Missing
from wavesan.errors import counted
from wavesan.report.advice import Language, language_of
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
_ENDINGS = {Ending.FINISHED: "", Ending.HANG: " (the kernel hangs)", Ending.TRAP: " (the kernel traps)"}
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


def in_fix_order(finding: Finding) -> tuple[Access, ...]:
    """The accesses as the fix would order them. Which came first in the run was the schedule's doing."""
    accesses, place = finding.accesses, finding.place
    leads = place and finding.missing is Missing.BARRIER and accesses[0].offset == place.offset
    return accesses[::-1] if leads else accesses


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
    return f"{title(finding)} ({sites}). {finding.message} {finding.advice}".strip()


def actor(access: Access) -> str:
    if access.wave is None:
        return ""
    if access.workgroup is None:
        return f"wave {access.wave}"
    return f"wave {access.wave} of workgroup ({', '.join(map(str, access.workgroup))})"


def threads(access: Access, launch: LaunchSite | None) -> str:
    """Who made an access, as its source counts them; empty if it has no source or no launch."""
    language = language_of(access)
    if language is None or launch is None or access.wave is None or access.workgroup is None:
        return ""
    ids = [(axis, index) for axis, index in enumerate(access.workgroup) if not axis or launch.grid[axis] > 1]
    if language is Language.TRITON:
        return ", ".join([*(f"program_id({axis}) = {index}" for axis, index in ids), f"warp {access.wave}"])
    width, height, depth = launch.block
    ends = access.wave * WAVE_SIZE, min((access.wave + 1) * WAVE_SIZE, width * height * depth) - 1
    points = [
        (flat % width, flat // width % height, flat // (width * height)) for flat in dict.fromkeys(ends)
    ]
    span = " to ".join(str(point[0] if height * depth == 1 else point[: 2 + (depth > 1)]) for point in points)
    block = ", ".join(f"blockIdx.{'xyz'[axis]} {index}" for axis, index in ids)
    return f"threadIdx{'.x' * (height * depth == 1)} {span} of {block}"


def who(access: Access, launch: LaunchSite | None) -> str:
    return threads(access, launch) or actor(access) or access.stream or ""


def kernels(finding: Finding) -> list[str]:
    """An operation on a stream is named with its access instead."""
    return list(dict.fromkeys(each.kernel for each in finding.accesses if each.kernel and not each.stream))


def separate_place(finding: Finding) -> Access | None:
    """Where the missing edge belongs, unless that is at one of the accesses."""
    place = finding.place
    return place if place and all(each.offset != place.offset for each in finding.accesses) else None


def launched(launch: LaunchSite) -> str:
    """Where a launch was made and with which constants; empty if neither is known."""
    constants = ", ".join(f"{name}={value}" for name, value in launch.constants.items())
    site = _line(Frame("", launch.file, launch.line)) if launch.file else ""
    return " with ".join(filter(None, [site, constants]))


def witness(finding: Finding) -> str:
    """Empty unless one was searched for."""
    if found := finding.witness:
        usual, other = (f"{each:.9g}" if isinstance(each, float) else each for each in found.values)
        before, after = (_ENDINGS[each] for each in found.endings)
        return f"{found.element} is usually {usual}{before}, but {other}{after} with {found.reproduce}"
    return f"none in {counted(finding.tries, 'schedule')}" if finding.tries else ""


def _line(frame: Frame) -> str:
    return f"{short_path(frame.file or '?')}:{frame.line}"


def memory(finding: Finding) -> str:
    elements = finding.bytes.elements if finding.bytes else None
    if elements is None:
        return _bytes(finding)
    listed = any(access.action == "allocated" for access in finding.accesses)
    made = f", allocated at {_line(elements.allocated_at)}" if elements.allocated_at and not listed else ""
    buffer = finding.bytes.buffer if finding.bytes else None
    alias = f" in {buffer}" if buffer and buffer not in elements.name else ""
    return f"{elements.name} ({elements.type}{alias}{made})"


def _bytes(finding: Finding) -> str:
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

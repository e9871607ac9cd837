"""Renders reports as one run of a SARIF 2.1.0 log."""

import hashlib
from pathlib import Path
from typing import Any
from urllib.parse import quote

from engines.findings import Access, Finding, FindingKind
from wavesan.build import tool_versions
from wavesan.report import wording
from wavesan.report.model import Report, Reports

Json = dict[str, Any]

_RULES = {
    FindingKind.RACE: "Two accesses to the same bytes, one of them a write, that nothing orders.",
    FindingKind.MISSING_WAIT: "The result of a load is used or overwritten before the wait that covers it.",
    FindingKind.UNINITIALIZED_READ: "LDS that nobody wrote goes into an address, a branch or a stored value.",
    FindingKind.OUT_OF_BOUNDS: "An access beyond what was allocated.",
    FindingKind.HANG: "No wave can make progress.",
    FindingKind.INVALID_CALL: "A HIP call fails, and the program does not handle that.",
    FindingKind.LEAK: "Memory is never freed.",
    FindingKind.TRAP: "A wave trapped.",
    FindingKind.WAIT_STATE: "Too few wait states separate two instructions.",
    FindingKind.INACTIVE_LANE: "A value is taken from a lane that is off, and is used.",
    FindingKind.DIVERGENT_BARRIER: "Only some waves or lanes reach a barrier.",
    FindingKind.LANE_CONFLICT: "Lanes of one store put different values at one address.",
}


def sarif_log(reports: Reports) -> Json:
    results = []
    for report in reports.reports:
        results += [_result(finding, report) for finding in report.findings]
        for entry in report.suppressed:
            excuse = {"suppressions": [{"kind": "external", "justification": entry.reason}]}
            results += [_result(finding, report) | excuse for finding in entry.findings]
    rules = [{"id": kind, "shortDescription": {"text": _RULES.get(kind, kind)}} for kind in FindingKind]
    notices = [notice for report in reports.reports for notice in _notices(report)]
    notices += [{"level": "error", "message": _message(problem)} for problem in reports.problems]
    run = {
        "tool": {"driver": {"name": "wavesan", "version": tool_versions()["wavesan"], "rules": rules}},
        "invocations": [
            {
                # An empty list of results must not read as a pass when nothing was checked.
                "executionSuccessful": bool(reports.reports)
                and not any(report.verdict.inconclusive for report in reports.reports),
                "toolExecutionNotifications": notices,
            }
        ],
        "results": results,
        "properties": {"verdict": reports.verdict, "version": reports.version},
    }
    return {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}


def _notices(report: Report) -> list[Json]:
    errors = [*(report.cell.problems if report.cell else report.unmet)]
    errors += [check.message for check in report.outputs if not check.matches]
    if report.verdict.inconclusive:
        errors.append(f"{report.verdict}: {report.reason}")
    levels = [("error", text) for text in errors] + [
        ("warning", gap) for gap in report.gaps if gap != report.reason
    ]
    return [{"level": level, "message": _message(f"{report.name}: {text}")} for level, text in levels]


def _result(finding: Finding, report: Report) -> Json:
    locations = [
        _location(access, report, f"{access.action} {wording.actor(access)}") for access in finding.accesses
    ]
    if finding.place:
        locations.append(
            _location(finding.place, report, f"the missing {finding.missing or 'edge'} belongs here")
        )
    sites = sorted(
        f"{access.kernel} {wording.location(access)} {access.instruction}" for access in finding.accesses
    )
    identity = f"{finding.kind} {finding.space} {sites}"
    return {
        "ruleId": finding.kind,
        "ruleIndex": list(FindingKind).index(finding.kind),
        "level": finding.severity,
        "message": _message(wording.summary(finding)),
        "locations": locations[:1],
        "relatedLocations": [{"id": index, **location} for index, location in enumerate(locations[1:], 1)],
        "occurrenceCount": max(1, finding.count),
        "partialFingerprints": {"sites/v1": hashlib.sha256(identity.encode()).hexdigest()},
        "properties": {"report": report.name, "engine": report.engine, "group": finding.group},
    }


def _location(access: Access, report: Report, note: str) -> Json:
    physical: Json = {"address": {"absoluteAddress": access.offset, "kind": "instruction"}}
    if access.file and access.line:
        physical["artifactLocation"] = {"uri": _uri(access.file)}
        physical["region"] = {"startLine": access.line}
        if source := report.context.source(access):
            physical["region"]["snippet"] = {"text": source}
    elif files := [seen.file for seen in report.objects if not seen.skipped]:
        physical["artifactLocation"] = {"uri": _uri(files[0])}
    function = {
        "name": report.context.kernel(access.kernel),
        "decoratedName": access.kernel,
        "kind": "function",
    }
    message = _message(f"{note.strip()}: {access.instruction}")
    return {"physicalLocation": physical, "logicalLocations": [function], "message": message}


def _uri(file: str) -> str:
    path = Path(wording.short_path(file))
    return path.as_uri() if path.is_absolute() else quote(path.as_posix())


def _message(text: str) -> Json:
    """In SARIF, square brackets make links and braces make placeholders."""
    text = wording.printable(text)
    for special in "\\[]":
        text = text.replace(special, f"\\{special}")
    return {"text": text.replace("{", "{{").replace("}", "}}")}

"""Reads saved reports, and renders reports in a format chosen by name."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from wavesan.errors import UsageError
from wavesan.recipe.files import read_text
from wavesan.report.junit import render_junit
from wavesan.report.model import VERSION, Report, Reports, merged
from wavesan.report.page import render_html
from wavesan.report.sarif import sarif_log
from wavesan.report.spreadsheet import render_csv
from wavesan.report.text import PLAIN, Style, render_reports

T = TypeVar("T")


class ReportFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    CSV = "csv"
    JUNIT = "junit"
    SARIF = "sarif"
    HTML = "html"


def render(reports: Reports, form: ReportFormat, style: Style = PLAIN) -> str:
    match form:
        case ReportFormat.TEXT:
            return render_reports(reports, style) + "\n"
        case ReportFormat.JSON:
            return as_json(reports)
        case ReportFormat.CSV:
            return render_csv(reports)
        case ReportFormat.JUNIT:
            return render_junit(reports)
        case ReportFormat.SARIF:
            return as_json(sarif_log(reports))
        case ReportFormat.HTML:
            return render_html(reports)


def as_json(value: object) -> str:
    """In ASCII, so that it is the same JSON in any locale."""
    return json.dumps(msgspec.to_builtins(value), indent=2) + "\n"


def load_json(path: Path, shape: type[T], version: int) -> T:
    """A versioned file that wavesan wrote."""
    return _convert(path, _read_json(path), shape, version)


def read_reports(path: Path) -> Reports:
    """A file from `--json`, `--report` or a matrix. A report with no name takes the file's."""
    data = _read_json(path)
    if "verdict" not in data:
        refusal = f", but this error: {data['error']}" if "error" in data else "."
        raise UsageError(f"{path} holds no wavesan report{refusal}")
    if "reports" in data:
        return _convert(path, data, Reports, VERSION)
    report = _convert(path, data, Report, VERSION)
    return merged([msgspec.structs.replace(report, name=report.name or path.stem)])


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return msgspec.json.decode(read_text(path), type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not a JSON file of wavesan's: {error}.") from error


def _convert(path: Path, data: dict[str, Any], shape: type[T], version: int) -> T:
    if data.get("version", version) != version:
        raise UsageError(
            f"{path} has format version {data['version']}, and this wavesan reads version {version}."
        )
    try:
        return msgspec.convert(data, shape, str_keys=True)
    except msgspec.ValidationError as error:
        raise UsageError(f"{path} is damaged: {error}.") from error

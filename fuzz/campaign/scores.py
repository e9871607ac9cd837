"""Holds each engine's reports against the truth, and adds them up in tables."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum

from engines.findings import FindingKind
from fuzz.campaign.oracle import Control, Truth
from fuzz.campaign.trials import Trial
from fuzz.faults.catalogue import InjectedFault
from wavesan.report.model import AcceptanceTable, Report

# The emulator has no caches, so these change no output, and the reference model is their only oracle.
FENCES = (
    *(InjectedFault.SCOPE_NARROWED, InjectedFault.RELEASE_DROPPED, InjectedFault.RELEASE_MISPLACED),
    *(InjectedFault.ACQUIRE_DROPPED, InjectedFault.ACQUIRE_MISPLACED),
)
# A checker is meant to find these whenever they change the result, race or no race.
CHECKED = (
    *(InjectedFault.FIRST_STORE_DROPPED, InjectedFault.LANES_COLLIDE, InjectedFault.SHUFFLE_DIVERGED),
    *(InjectedFault.LDS_OVERRUN, InjectedFault.NEGATIVE_BUFFER_OFFSET, InjectedFault.POINTER_OVERRUN),
    *(InjectedFault.FLAG_WRITE_DROPPED, InjectedFault.BARRIER_SKIPPED),
)
_ORDERING = (FindingKind.RACE, FindingKind.MISSING_WAIT)
_COLUMNS = (
    *("applied", "reached", "equivalent", "undecided", "real", "by output"),
    *("detected", "missed", "unsupported", "false alarms"),
)


class Score(StrEnum):
    DETECTED = "detected"
    MISSED = "missed"
    UNSUPPORTED = "unsupported"  # it said that it could not check all
    FALSE_ALARM = "false alarms"
    FLAGGED = "flagged"  # an error where the oracle finds no race, or finds the control at fault too
    QUIET = "quiet"


Scored = tuple[Trial, Mapping[str, Score]]  # by engine; empty for a mutant that no engine was shown
ScoredControl = tuple[Control, Score]


def is_shown(trial: Trial) -> bool:
    """Whether the engines get a mutant. Most wrong outputs with no race are the output check's to find."""
    if trial.truth is Truth.OUTPUT:
        return trial.fault in CHECKED
    return trial.truth in (Truth.RACE, Truth.UNDECIDED, Truth.EQUIVALENT)


def score_control(report: Report, control: Control) -> Score:
    """An error is a false alarm unless the oracle finds a defect at the same instructions."""
    if control.whole and _errors(report, control):
        return Score.FALSE_ALARM
    if report.errors:
        return Score.FLAGGED
    return Score.UNSUPPORTED if report.verdict.inconclusive else Score.QUIET


def score_mutant(truth: Truth, report: Report, unmutated: Report, control: Control) -> Score:
    """Only errors that the control lacks count, and for a race only those of ordering."""
    fresh = {kind for kind, _ in _errors(report, control) - _errors(unmutated, control)}
    if truth is Truth.RACE and fresh.intersection(_ORDERING):
        return Score.DETECTED
    if fresh and truth is not Truth.RACE:
        return Score.FALSE_ALARM if truth is Truth.EQUIVALENT else Score.FLAGGED
    if report.verdict.inconclusive or (report.errors and report.gaps):
        return Score.UNSUPPORTED
    return Score.MISSED if truth is Truth.RACE else Score.QUIET


def _errors(report: Report, control: Control) -> set[tuple[FindingKind, frozenset[tuple[str, int]]]]:
    """Those that the control's own defects do not explain."""
    return {
        (each.kind, frozenset((at.kernel, at.offset) for at in each.accesses))
        for each in report.errors
        if not control.has_defect_at({at.offset for at in each.accesses})
    }


def tables(
    scored: Sequence[Scored], controls: Mapping[str, Sequence[ScoredControl]]
) -> list[AcceptanceTable]:
    """One for each engine of `controls`, and then their rates."""
    rates = tuple((engine, *_rates(scored, engine)) for engine in controls)
    columns = ("engine", "races", "with no flag", "fence faults", "with the undecided", "wrong results")
    return [
        *(_table(scored, engine, each) for engine, each in controls.items()),
        AcceptanceTable(title="Detection", columns=columns, rows=rates),
    ]


def _table(scored: Sequence[Scored], engine: str, controls: Sequence[ScoredControl]) -> AcceptanceTable:
    rows: list[tuple[str | int, ...]] = []
    others = [fault for fault in InjectedFault if fault not in FENCES]
    for title, faults in (("all but fences", others), ("fences", FENCES)):
        for name, chosen in (*((fault.value, [fault]) for fault in faults), (title, faults)):
            if among := [each for each in scored if each[0].fault in chosen]:
                rows.append((name, *_counts(among, engine)))
    for name, faulty in (("controls", False), ("controls with defects", True)):
        if counts := Counter(score for control, score in controls if bool(control.defects) == faulty):
            found = (counts.total(), "", counts[Score.FLAGGED], counts[Score.QUIET]) if faulty else ("",) * 4
            rest = counts[Score.UNSUPPORTED], counts[Score.FALSE_ALARM]
            rows.append((name, "", counts.total(), "", "", *found, *rest))
    return AcceptanceTable(title=engine, columns=("fault", *_COLUMNS), rows=tuple(rows))


def _counts(scored: Sequence[Scored], engine: str) -> tuple[int, ...]:
    truths = Counter(trial.truth for trial, _ in scored)
    races = Counter(scores[engine] for trial, scores in scored if trial.truth is Truth.RACE)
    applied = len(scored) - truths[Truth.NOT_APPLIED]
    return (
        *(applied, applied - truths[Truth.NOT_REACHED], truths[Truth.EQUIVALENT], truths[Truth.UNDECIDED]),
        *(truths[Truth.RACE] + truths[Truth.OUTPUT], truths[Truth.OUTPUT]),
        *(races[Score.DETECTED], races[Score.MISSED], races[Score.UNSUPPORTED]),
        sum(scores.get(engine) is Score.FALSE_ALARM for _, scores in scored),
    )


def _rates(scored: Sequence[Scored], engine: str) -> tuple[str, ...]:
    races = [(trial, scores[engine]) for trial, scores in scored if trial.truth is Truth.RACE]
    undecided = [scores[engine] for trial, scores in scored if trial.truth is Truth.UNDECIDED]
    return (
        _share(score for _, score in races),
        _share(score for trial, score in races if not trial.flags),
        _share(score for trial, score in races if trial.fault in FENCES),
        _share([*(score for _, score in races), *undecided]),
        _share(scores[engine] for trial, scores in scored if trial.truth is Truth.OUTPUT and scores),
    )


def _share(scores: Iterable[Score]) -> str:
    counts = Counter(scores)
    found, total = counts[Score.DETECTED] + counts[Score.FLAGGED], counts.total()
    # Rounded down, so that only all of them is 100%.
    return f"{found} of {total} ({100 * found // total}%)" if total else "none"

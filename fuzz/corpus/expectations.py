"""Derives each engine's right answers from the truth that a case states."""

from __future__ import annotations

from dataclasses import replace

from engines.findings import FindingKind
from engines.gaps import GapKind
from fuzz.corpus.answers import Answer, Pattern
from fuzz.corpus.cases import TRUTH, CaseVariant
from patcher.outcome import Outcome
from wavesan.report.model import Verdict

_EXACT, _RECORD_REPLAY, _INLINE_SHADOW, _WAITCHECK = "exact", "record-replay", "inline-shadow", "waitcheck"
# The emulator sees these whatever the engine. On a GPU they would stop or corrupt the device.
_FATAL = (FindingKind.HANG, FindingKind.OUT_OF_BOUNDS, FindingKind.TRAP)
_NOT_CHECKED = Answer(verdict=Verdict.NOT_CHECKED, any_warning=True)
_LEFT_TO_FLAGS = replace(_NOT_CHECKED, gap=GapKind.FLAG_ORDER)


def right_answers(variant: CaseVariant, engine: str) -> tuple[Answer, ...]:
    """The answers that are right. None at all means that the engine is not asked."""
    if engine in variant.answers or TRUTH not in variant.answers:
        return variant.answers.get(engine, ())
    truths = tuple(map(_with_consequences, variant.answers[TRUTH]))
    if engine == _EXACT:
        return truths
    if engine == _WAITCHECK:
        return tuple(Answer(_expected(engine, truth, variant).patterns, any_warning=True) for truth in truths)
    answers = tuple(_expected(engine, truth, variant) for truth in truths)
    if variant.outcome in (Outcome.UNSUPPORTED, Outcome.MALFORMED):  # it runs with no probes
        return (
            _NOT_CHECKED,
            *(answer for answer in answers if any(each.required for each in answer.patterns)),
        )
    return (*answers, _LEFT_TO_FLAGS) if variant.uses_flags and engine == _INLINE_SHADOW else answers


def safe_on_hardware(variant: CaseVariant) -> bool:
    """Whether the kernel is sure to end, and to stay within its memory."""
    truths = variant.answers.get(TRUTH, ())
    fatal = any(each.kind in _FATAL or _is_static(each) for truth in truths for each in truth.patterns)
    sound = variant.outcome == Outcome.MODIFIED and all(truth.verdict is Verdict.PASS for truth in truths)
    return sound and not fatal


def _with_consequences(truth: Answer) -> Answer:
    """A read that races with the first write to LDS may come before it."""
    if any(
        each.space == "lds" and each.kind in (FindingKind.RACE, FindingKind.MISSING_WAIT)
        for each in truth.patterns
    ):
        return replace(
            truth, patterns=(*truth.patterns, Pattern(FindingKind.UNINITIALIZED_READ, required=False))
        )
    return truth


def _expected(engine: str, truth: Answer, variant: CaseVariant) -> Answer:
    patterns = tuple(
        replace(
            each,
            required=each.required and _must_find(engine, each, variant),
            missing=each.missing if engine == _RECORD_REPLAY else None,
        )
        for each in truth.patterns
    )
    return Answer(patterns, truth.verdict, any_warning=engine != _RECORD_REPLAY)


def _must_find(engine: str, pattern: Pattern, variant: CaseVariant) -> bool:
    if engine == _WAITCHECK:
        return _is_static(pattern)
    if pattern.kind in (FindingKind.RACE, FindingKind.MISSING_WAIT):
        return engine in (_RECORD_REPLAY, _INLINE_SHADOW, *variant.found_by)
    return pattern.kind in (*_FATAL, FindingKind.WAIT_STATE, FindingKind.DIVERGENT_BARRIER)


def _is_static(pattern: Pattern) -> bool:
    return pattern.kind is FindingKind.WAIT_STATE or (pattern.kind, pattern.space) == (
        FindingKind.MISSING_WAIT,
        "register",
    )

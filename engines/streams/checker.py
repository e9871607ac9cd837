"""Finds host operations that touch the same bytes with no synchronization between them."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from itertools import product

from msgspec.structs import replace

from engines.findings import Access, Bytes, Finding, FindingKind, Missing, Severity
from engines.result import EngineResult
from engines.streams.in_flight import InFlight, may_conflict
from engines.streams.observer import CallSite, Operation, Touch, Use
from engines.streams.ranges import overlaps

Clock = dict[str, int]  # for each actor, how many of its operations are known to be over

# Why a finding is only a warning, by its tag.
_ESTIMATED, _SIGNALLED = "estimated", "signalled"
_CAVEATS = {
    _ESTIMATED: "The ranges are estimated, so the bytes may never be touched.",
    _SIGNALLED: "A flag in memory may order them, which cannot be seen here.",
}


@dataclass(frozen=True)
class Hazard:
    """Two operations that conflict, and that no stream or event orders."""

    earlier: Operation
    number: int  # of the earlier one, among its actor's
    later: Operation
    touches: list[tuple[Touch, Touch]]

    @property
    def surest(self) -> tuple[Touch, Touch]:
        return min(self.touches, key=_is_estimated)

    def finding(self, caveats: tuple[str, ...] = (), details: tuple[Access, ...] = ()) -> Finding:
        earlier, later, (first, second) = self.earlier, self.later, self.surest
        start, end = next(overlaps(first.ranges, second.ranges))
        hazard = "-after-".join("read" if touch.use is Use.READ else "write" for touch in (second, first))
        message = (
            f"A {hazard} hazard: {later.actor} does not wait for {earlier.actor}. Before the second "
            "operation belongs a wait for an event recorded after the first, or a synchronization."
        )
        if details:
            message += (
                " If a flag is meant to order them, its wait is missing, or the barrier before its write."
            )
        return Finding(
            kind=FindingKind.RACE,
            severity=Severity.WARNING if caveats else Severity.ERROR,
            space="global",
            missing=Missing.STREAM_ORDER,
            group=f"{later.actor} after {earlier.actor}",
            accesses=(
                describe_operation(earlier, first.use),
                describe_operation(later, second.use),
                *details,
            ),
            message=" ".join([message, *(_CAVEATS[caveat] for caveat in caveats)]),
            bytes=Bytes(buffer=first.buffer, start=start, size=end - start),
            tags=(hazard, *caveats),
        )


class StreamChecker:
    """A HostObserver. It compares an operation only with those that are unordered with it: mostly none."""

    def __init__(self) -> None:
        self._clocks: dict[str, Clock] = {}
        self._tokens: dict[Hashable, Clock] = {}
        self._counts: Clock = {}  # of each actor's own operations
        # What comes before every operation from now on. Clocks leave that out, and so stay small.
        self._settled: Clock = {}
        self._in_flight = InFlight()
        self._announced: Clock = {}
        self._freed: dict[str, tuple[Operation, Touch]] = {}
        self._findings: dict[Hashable, Finding] = {}

    def operate(self, operation: Operation) -> None:
        clock = self._clock(operation.actor)
        unordered = self._in_flight.unordered(operation, clock)
        raced = [earlier for earlier, number in unordered if self._compare(earlier, number, operation)]
        for touch in operation.touches:
            if (freed := self._freed.get(touch.buffer)) and freed[0] not in raced:
                self._use_after_free(*freed, operation, touch)
            if touch.use is Use.FREE:
                self._freed[touch.buffer] = operation, touch
        clock[operation.actor] = self._counts[operation.actor] = self._counts.get(operation.actor, 0) + 1
        self._in_flight.add(operation, clock[operation.actor])

    def signal(self, actor: str, token: Hashable) -> None:
        self._clocks[actor] = self._unsettled(self._clock(actor))
        self._tokens[token] = dict(self._clocks[actor])

    def wait(self, actor: str, token: Hashable) -> None:
        self._learn(actor, self._tokens.get(token, {}))

    def covers(self, actor: str, token: Hashable) -> bool:
        clock, news = self._clock(actor), self._unsettled(self._tokens.get(token, {}))
        return all(count <= clock.get(other, 0) for other, count in news.items())

    def discard(self, token: Hashable) -> None:
        self._tokens.pop(token, None)

    def follow(self, actor: str, leader: str) -> None:
        self._learn(actor, self._clock(leader))

    def announce(self, actor: str) -> None:
        join(self._announced, self._clock(actor))

    def forget(self, buffer: str) -> None:
        self._freed.pop(buffer, None)

    def settle(self, actor: str) -> None:
        news = self._unsettled(self._clocks.pop(actor, {}))
        self._settled |= news
        for other, count in news.items():
            self._in_flight.drop(other, count)

    def evidence(self) -> EngineResult:
        return EngineResult(findings=tuple(self._findings.values()))

    def _clock(self, actor: str) -> Clock:
        return self._clocks.setdefault(actor, {})

    def _learn(self, actor: str, news: Clock) -> None:
        join(self._clock(actor), news)

    def _unsettled(self, clock: Clock) -> Clock:
        return {actor: count for actor, count in clock.items() if count > self._settled.get(actor, 0)}

    def _compare(self, earlier: Operation, number: int, later: Operation) -> bool:
        """True if the two conflict."""
        conflicts = [
            (first, second)
            for first, second in product(earlier.touches, later.touches)
            if first.buffer == second.buffer
            and may_conflict(first.use, second.use)
            and any(overlaps(first.ranges, second.ranges))
        ]
        if conflicts:
            self._report(Hazard(earlier, number, later, conflicts))
        return bool(conflicts)

    def _report(self, hazard: Hazard) -> None:
        hears = any(ours.use is not Use.READ and theirs.use is Use.READ for ours, theirs in hazard.touches)
        signalled = hazard.number <= self._announced.get(hazard.earlier.actor, 0) or (
            hears and hazard.earlier.signals() and hazard.later.listens()
        )
        self._count_hazard(hazard, signalled=signalled)

    def _count_hazard(
        self, hazard: Hazard, details: tuple[Access, ...] = (), signalled: bool = False
    ) -> None:
        """Counts a pair of operations once, by its surest conflict."""
        caveats = (_ESTIMATED,) * _is_estimated(hazard.surest) + (_SIGNALLED,) * signalled
        key = frozenset((each.name, each.site) for each in (hazard.earlier, hazard.later)), caveats
        self._count(key, lambda: hazard.finding(caveats, details))

    def _use_after_free(self, free: Operation, freeing: Touch, user: Operation, touch: Touch) -> None:
        key = Use.FREE, free.site, user.name, user.site, touch.estimated
        self._count(key, lambda: _stale_use(free, freeing, user, touch))

    def _count(self, key: Hashable, describe: Callable[[], Finding]) -> None:
        known = self._findings.get(key)
        self._findings[key] = replace(known, count=known.count + 1) if known else describe()


def join(clock: Clock, news: Clock) -> None:
    for other, count in news.items():
        if count > clock.get(other, 0):
            clock[other] = count


def _is_estimated(touches: tuple[Touch, Touch]) -> bool:
    return any(touch.estimated for touch in touches)


def describe_call(site: CallSite, name: str, action: str, actor: str) -> Access:
    return Access(
        kernel=name,
        offset=site.address,
        instruction=f"call from {site.function}" if site.function else "host call",
        file=site.file,
        line=site.line,
        action=action,
        stream=actor,
    )


def describe_operation(operation: Operation, action: str) -> Access:
    return describe_call(operation.locate(), operation.name, action, operation.actor)


def _stale_use(free: Operation, freeing: Touch, user: Operation, touch: Touch) -> Finding:
    start, end = touch.ranges[0]
    caveats = (_ESTIMATED,) * touch.estimated
    message = f"{touch.buffer} is used after {free.name} has freed it."
    return Finding(
        kind=FindingKind.OUT_OF_BOUNDS,
        severity=Severity.WARNING if caveats else Severity.ERROR,
        space="global",
        group=f"the free of {touch.buffer}",
        accesses=(describe_operation(user, touch.use), describe_operation(free, freeing.use)),
        message=" ".join([message, *(_CAVEATS[caveat] for caveat in caveats)]),
        bytes=Bytes(buffer=touch.buffer, start=start, size=end - start),
        tags=("use-after-free", *caveats),
    )

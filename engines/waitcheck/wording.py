"""Turns the results of the static checks into findings, grouped by the fix that removes them."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from cdna.isa import hazards, registers
from engines.findings import Access, Finding, FindingKind, Missing, Severity
from engines.locations import mention
from engines.waitcheck.handover import Handover, HandoverKind
from engines.waitcheck.spacing import TooClose
from engines.waitcheck.uses import Fix

Place = Callable[[int, str], Access]  # from an address and what the instruction does there

# No load returns within this many instructions, so a use that is nearer is not even protected by latency.
_SHORTEST_LATENCY = 8
_SHAPES = {
    HandoverKind.ACROSS_BARRIER: ("lds", "and another wave may touch the same bytes with {}"),
    HandoverKind.FLAT_ACROSS_BARRIER: ("lds", "which does not order it, if its address is in LDS"),
    HandoverKind.SPLIT_BARRIER: ("global", "which in tgsplit mode orders only what is complete"),
    HandoverKind.NOTHING_DELIVERED: (
        "lds",
        "which may want its data, since nothing else has written LDS yet",
    ),
    HandoverKind.NEVER_WAITED: ("lds", "which may want its data, since the loop never waits for it"),
    HandoverKind.LAST_READ: ("lds", "which may want its data, since nothing reads it after a wait"),
    HandoverKind.LDS_FLAG: ("lds", "which may be the flag that hands those bytes to another wave"),
    HandoverKind.RELEASE: ("global", "which may be the flag that publishes what it writes back"),
    HandoverKind.ACQUIRE: ("global", "which may be the fence that acquires through it"),
}
_RULES = {rule.name: rule for rule in hazards.RULES}


def early_uses(fix: Fix, place: Place) -> Iterator[Finding]:
    where = place(fix.place, "")
    for use in fix.uses:
        load, user = place(use.load.address, "load"), place(use.address, "use" if use.reads else "write")
        verb = "reads" if use.reads else "overwrites"
        yield Finding(
            kind=FindingKind.MISSING_WAIT,
            severity=Severity.ERROR,
            space="register",
            missing=Missing.WAIT,
            group=f"{where.kernel} {fix.counter} {fix.place:#x}",
            accesses=(load, user),
            message=(
                f"{_sentence(mention(user))} {verb} {registers.describe(use.registers)}, which "
                f"{mention(load)} may not have filled yet; s_waitcnt {fix.counter}({fix.count}) is missing."
            ),
            place=where,
            distance=use.load.distance,
            tags=("latency",) * (use.load.distance > _SHORTEST_LATENCY) + ("value-unused",) * use.unused,
        )


def wait_states(pair: TooClose, place: Place) -> Finding:
    rule = _RULES[pair.rule]
    first, second = place(pair.producer, "first"), place(pair.consumer, "then")
    caveat = " LLVM keeps this rule, but the ISA guide does not state it." if rule.cautious else ""
    lacking = pair.required - pair.found
    nops = f"s_nop {lacking - 1}" if lacking <= 16 else f"s_nop 15 and s_nop {lacking - 17}"
    return Finding(
        kind=FindingKind.WAIT_STATE,
        severity=Severity.WARNING if rule.cautious else Severity.ERROR,
        space="register",
        group=f"{second.kernel} {rule.name}",
        accesses=(first, second),
        message=(
            f"{_sentence(mention(second))} {rule.summary}: it has {pair.found} of the {pair.required} wait "
            f"states that it needs ({rule.name}), so put {nops} before it.{caveat}"
        ),
        place=second,
        distance=pair.distance,
        tags=("latency",) * pair.stalled,
    )


def handover(found: Handover, place: Place) -> Finding:
    first, second, where = (
        place(found.access.address, "first"),
        place(found.other, "then"),
        place(found.place, ""),
    )
    space, reason = _SHAPES[found.kind]
    wait = f"s_waitcnt {found.access.rule.counter}"
    return Finding(
        kind=FindingKind.MISSING_WAIT,
        severity=Severity.WARNING,
        space=space,
        missing=Missing.WAIT,
        group=f"{where.kernel} {found.kind.name.lower().replace('_', '-')} {found.place:#x}",
        accesses=(first, second),
        message=(
            f"{_sentence(mention(first))} may still be in flight at {mention(where)}, "
            f"{reason.format(mention(second))}; if so, {wait} is missing. The exact engine can tell."
        ),
        place=where,
        distance=found.access.distance,
        tags=("latency",) * (found.access.distance > _SHORTEST_LATENCY),
    )


def _sentence(words: str) -> str:
    return words[0].upper() + words[1:]

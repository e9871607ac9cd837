"""The hardware's wait-state rules: how far apart certain instructions must be."""

from cdna.isa.hazards.rules import RULES, Rule
from cdna.isa.hazards.scanner import (
    CLEAR,
    IMPLICIT_LINKS,
    LONGEST_WINDOW,
    Hazard,
    Window,
    demands,
    is_consumer,
    longest_reach,
    merge,
    pad,
    reach,
    required,
    scan,
    wait_states,
)

__all__ = [
    "CLEAR",
    "IMPLICIT_LINKS",
    "LONGEST_WINDOW",
    "RULES",
    "Hazard",
    "Rule",
    "Window",
    "demands",
    "is_consumer",
    "longest_reach",
    "merge",
    "pad",
    "reach",
    "required",
    "scan",
    "wait_states",
]

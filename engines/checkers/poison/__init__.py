"""Follows values that must not be used, bit by bit, through registers and memory until they are used or gone.

A checker names a `Source` and marks the values that come from it. When one reaches a result, an address or a
branch, that checker is told: its `faults` gets the kind `source.kind + use`, at the site of the use, with the
site that was marked as `other`. docs/internals/checkers.md has the rules.
"""

from engines.checkers.poison.memory import mark_loaded, mark_rows, mark_stored
from engines.checkers.poison.registers import mark_result
from engines.checkers.poison.state import COMPUTED, Cause, Source, Use

__all__ = ["COMPUTED", "Cause", "Source", "Use", "mark_loaded", "mark_result", "mark_rows", "mark_stored"]

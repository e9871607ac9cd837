"""A naive model of docs/reference/memory-model.md, written apart from the engines that it checks."""

from fuzz.reference.launches import ReferenceResult, judge_job, judge_launch
from fuzz.reference.model import ReferenceConflict

__all__ = ["ReferenceConflict", "ReferenceResult", "judge_job", "judge_launch"]

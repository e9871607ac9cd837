"""A naive model of docs/memory-model.md, written apart from the engines so that it can judge them."""

from fuzz.reference.launches import ReferenceResult, judge_job, judge_launch
from fuzz.reference.model import ReferenceConflict

__all__ = ["ReferenceConflict", "ReferenceResult", "judge_job", "judge_launch"]

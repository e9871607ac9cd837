"""A naive model of docs/reference/memory-model.md, written apart from the engines that it checks."""

from fuzz.reference.launches import ReferenceResult, model_launch, model_launches
from fuzz.reference.model import ReferenceConflict

__all__ = ["ReferenceConflict", "ReferenceResult", "model_launch", "model_launches"]

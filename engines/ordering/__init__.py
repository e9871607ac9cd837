"""The one ordering model: events in, unordered conflicts out. docs/memory-model.md states its rules."""

from engines.ordering.model import Actor, Conflict, DispatchInfo, OrderingModel, RaceResult

__all__ = ["Actor", "Conflict", "DispatchInfo", "OrderingModel", "RaceResult"]

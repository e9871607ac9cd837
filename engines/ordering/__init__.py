"""The one ordering model: events in, unordered conflicts out. Rules: docs/reference/memory-model.md."""

from engines.ordering.model import Actor, Conflict, DispatchInfo, OrderingModel, RaceResult

__all__ = ["Actor", "Conflict", "DispatchInfo", "OrderingModel", "RaceResult"]

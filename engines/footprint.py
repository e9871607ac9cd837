"""Adds to a GPU's completion the bytes that the ordering model saw the dispatch touch."""

from dataclasses import replace

from cdna.device import Allocation, Completion, Device, Touched
from engines.ordering import OrderingModel


def with_footprint(completion: Completion, model: OrderingModel, device: Device) -> Completion:
    """Addresses outside the allocations that the device knows are left out."""
    uses: dict[Allocation, tuple[list[range], ...]] = {}
    for use, spans in enumerate(model.footprint()):
        for span in sorted(spans, key=lambda span: span.start):
            start = span.start
            while start < span.stop and (allocation := device.find(start)):
                end = min(span.stop, allocation.address + allocation.size)
                offsets = range(start - allocation.address, end - allocation.address)
                uses.setdefault(allocation, ([], [], []))[use].append(offsets)
                start = end
    footprint = tuple(Touched(allocation, *map(tuple, spans)) for allocation, spans in uses.items())
    return replace(completion, footprint=footprint)

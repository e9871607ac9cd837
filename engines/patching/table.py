"""Gives each dispatch of a patched module its own slot in the probe ABI's table, even while others run."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from cdna.device import Allocation, Device, DeviceLost, Module, Peers
from patcher import abi

_CROWDED = abi.SLOTS // 2
_PATIENCE_SECONDS = 1.0
_REST_SECONDS = 0.001


@dataclass(eq=False)
class Offer:
    slot: int
    missed: int = 0  # waves that found no slot


class SlotTable:
    """A wave takes the first slot that is free or has its dispatch's key.

    So a slot is armed only above those of all running dispatches, and only once they have claimed theirs.
    """

    def __init__(self, device: Device, module: Module) -> None:
        self._device, self._module = device, module
        self._running: list[Offer] = []  # by rising slot

    @contextmanager
    def offer(self, buffer: Allocation | None, peers: Peers | None) -> Iterator[Offer]:
        """Around one dispatch, which must start before its next pause."""
        device, table = self._device, self._module.variable(abi.TABLE_SYMBOL)
        address, missed = buffer.address if buffer else 0, 0
        if peers:
            self._wait_for_turn(table, peers)
        offer = Offer(self._running[-1].slot + 1 if self._running else 0)
        if not offer.slot:
            device.write(table.address, abi.armed_table([address]))
        else:
            missed = self._claims(table).missed
            if offer.slot < abi.SLOTS:
                device.write(
                    table.address + abi.HEADER.size + offer.slot * abi.SLOT.size, abi.SLOT.pack(0, address)
                )
                device.write(table.address, (offer.slot + 1).to_bytes(4, "little"))
        self._running.append(offer)
        try:
            yield offer
        finally:
            self._running.remove(offer)
        with suppress(DeviceLost):
            offer.missed = self._claims(table).missed - missed

    def _claims(self, table: Allocation) -> abi.Claims:
        return abi.read_claims(self._device.read(table.address, table.size))

    def _wait_for_turn(self, table: Allocation, peers: Peers) -> None:
        """Launches that always overlap would climb to the table's end, so from its middle on each lingers."""
        until = time.monotonic() + _PATIENCE_SECONDS
        while self._running and (top := self._running[-1].slot) < abi.SLOTS:
            if self._claims(table).keys[top] and (top < _CROWDED or time.monotonic() > until):
                return
            peers.pause((), (), None)
            time.sleep(_REST_SECONDS)

"""The reference model of one wave: its accesses in flight, its waits and its fences."""

from __future__ import annotations

from dataclasses import dataclass, field

from cdna.events import Queue
from fuzz.reference.order import Cache, HappensBefore

_CAPACITY = {Queue.VECTOR: 63, Queue.DS: 15}


@dataclass(eq=False)
class Flight:
    """An instruction that a counter counts."""

    gain: HappensBefore = field(default_factory=HappensBefore)  # what the wave knows once it is complete
    lds_gain: HappensBefore = field(default_factory=HappensBefore)  # the part that its LDS lanes give
    lgkm_drained: bool = False  # these two are for FLAT
    vm_drained: bool = False


@dataclass
class ReferenceWave:
    known: HappensBefore = field(default_factory=HappensBefore)
    flights: dict[Queue, list[Flight]] = field(default_factory=lambda: {queue: [] for queue in Queue})
    own: int = 0  # the accesses that it made
    ds: int = 0  # those of them that are ds instructions
    at_barrier: bool = False
    ended: bool = False

    def issue(self, queue: Queue) -> Flight:
        """A full counter holds the instruction back until the oldest is complete."""
        if queue in _CAPACITY:
            self._leave(queue, _CAPACITY[queue] - 1)
        self.flights[queue].append(Flight())
        return self.flights[queue][-1]

    def wait(self, vmcnt: int, lgkmcnt: int) -> None:
        self._leave(Queue.VECTOR, vmcnt)
        self._leave(Queue.DS, lgkmcnt)
        if lgkmcnt == 0:
            self._leave(Queue.SCALAR, 0)
        for flight in list(self.flights[Queue.FLAT]):
            flight.lgkm_drained |= lgkmcnt == 0
            flight.vm_drained |= vmcnt == 0
            if flight.lgkm_drained:
                self.known |= flight.lds_gain
            if flight.lgkm_drained and flight.vm_drained:
                self.known |= flight.gain
                self.flights[Queue.FLAT].remove(flight)

    def invalidate(self, cache: Cache, visible: int) -> None:
        self.known |= HappensBefore(fresh={cache: visible})

    def _leave(self, queue: Queue, youngest: int) -> None:
        flights = self.flights[queue]
        while len(flights) > youngest:
            flight = flights.pop(0)
            self.known |= flight.gain | flight.lds_gain

"""The numbers by which a program names the server's objects."""

from __future__ import annotations

from typing import Generic, TypeVar

from cdna.hip.abi import Status
from wavesan.server.api_misuse import Misuse

T = TypeVar("T")


class Handles(dict[int, T], Generic[T]):
    """Objects by the number that the program holds. An unknown one is the program's error."""

    def __init__(self, first: int = 0, status: Status = Status.InvalidHandle) -> None:
        super().__init__()
        self._next, self._status = first, status

    def __missing__(self, handle: int) -> T:
        raise Misuse(
            self._status, f"The handle {handle:#x} is not one that HIP gave out, or has been destroyed."
        )

    def add(self, item: T) -> int:
        while self._next in self:
            self._next += 16
        self[self._next] = item
        self._next += 16
        return self._next - 16

    def handle_of(self, item: T) -> int:
        return next((handle for handle, each in self.items() if each is item), None) or self.add(item)

    def take(self, handle: int) -> T:
        item = self[handle]
        del self[handle]
        return item

"""Which freed memory torch's caching allocator may hand out while another stream still uses it.

The allocator gives a freed block to the next allocation on the stream that allocated it, and waits only for
the streams that `record_stream` has named. Our own addresses are not reused, so this says which would be.
"""

from __future__ import annotations

from collections import defaultdict

from wavesan.frontend.messages import HOST
from wavesan.server.python.tensors import Storage

_BLOCK_BYTES = 512  # torch rounds every size up to this


class Reuse:
    """It pairs only blocks of one size, which are the allocator's first choice."""

    def __init__(self) -> None:
        self._shared: set[Storage] = set()  # used on a stream other than their own
        self._recorded: set[Storage] = set()
        self._free: dict[tuple[int, int], list[Storage]] = defaultdict(list)
        self.previous: dict[Storage, Storage] = {}  # the last owner of a storage's memory, if that was shared

    def allocated(self, storage: Storage) -> None:
        if free := self._free.get(_pool(storage)):
            self.previous[storage] = free.pop()

    def used(self, storage: Storage, stream: int) -> None:
        if storage.stream not in (stream, HOST):
            self._shared.add(storage)

    def recorded(self, storage: Storage, stream: int) -> None:
        if storage.stream != stream:
            self._recorded.add(storage)

    def freed(self, storage: Storage) -> None:
        if storage in self._shared and storage not in self._recorded:
            self._free[_pool(storage)].append(storage)
        self._shared.discard(storage)
        self._recorded.discard(storage)
        self.previous.pop(storage, None)

    def empty_cache(self) -> None:
        self._free.clear()

    def forget_uses(self) -> None:
        """No work so far is to be compared with later owners of its memory."""
        for each in (self._shared, self._free, self.previous):
            each.clear()


def _pool(storage: Storage) -> tuple[int, int]:
    return storage.stream, -(-storage.allocation.size // _BLOCK_BYTES)

"""Keeps a fuzzing process's memory flat, and spares it Python's own schedule of garbage collections."""

from __future__ import annotations

import gc
import sys
from functools import cache

_CHECK_EVERY = 64  # inputs
_GROWTH = 2_000_000  # blocks of Python's allocator, which come to about 300 MiB
# A cache with more entries than this is keyed by what inputs hold. Smaller ones may own native code.
_LARGE_CACHE = 1000
_CACHE = type(cache(int))


class Collector:
    """Make it when the modules under test are loaded. It switches the automatic collector off."""

    def __init__(self, growth: int = _GROWTH) -> None:
        self._inputs, self._growth = 0, growth
        gc.disable()
        self._limit = sys.getallocatedblocks() + growth

    def after_input(self) -> None:
        gc.collect(0)  # what this input made, and nothing older
        self._inputs += 1
        if self._inputs % _CHECK_EVERY == 0 and sys.getallocatedblocks() > self._limit:
            self._empty_caches()

    def _empty_caches(self) -> None:
        for each in gc.get_objects():
            if type(each) is _CACHE and each.cache_info().currsize > _LARGE_CACHE:
                each.cache_clear()
        gc.collect()
        self._limit = max(self._limit, sys.getallocatedblocks() + self._growth // 2)

"""Pauses Python's garbage collector while a large object is analysed."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """The analyses make millions of small objects that form no cycles; scanning them doubles the time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            if not gc.get_freeze_count():
                gc.freeze()  # with unfreeze, this makes them all old without looking at them
                gc.unfreeze()
            gc.enable()

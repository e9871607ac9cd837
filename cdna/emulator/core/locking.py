"""The one lock of a dispatch that runs on several host threads.

A thread holds it for each access through which workgroups may communicate, and while it feeds a sink that
the threads share. Such an access goes to the sink before the lock is let go, so its order stays causal.
"""

from cdna import native
from cdna.emulator.core.layout import EmulatorThread
from cdna.native import function, i32, inline

_SPINS = 1 << 12  # before the processor is offered to the thread that holds the lock


@function
def _wait(thread: EmulatorThread) -> None:
    word, spins = native.field_pointer(thread.dispatch, "lock"), 0
    while native.atomic_load(word) or native.compare_exchange(word, 0, 1):
        spins += 1
        if spins % _SPINS == 0:
            native.external("sched_yield", i32)


@inline
def acquire(thread: EmulatorThread) -> None:
    """A thread may acquire it again while it holds it."""
    if thread.dispatch.threads > 1:
        if thread.lock_depth == 0:
            _wait(thread)
        thread.lock_depth += 1


@inline
def release(thread: EmulatorThread) -> None:
    if thread.dispatch.threads > 1:
        thread.lock_depth -= 1
        if thread.lock_depth == 0:
            native.atomic("xchg", native.field_pointer(thread.dispatch, "lock"), 0)

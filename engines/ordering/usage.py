"""Notes which stores each wave ran, and in which conflicts it was the reader.

A load whose wave runs none of the stores that take its value races with nothing. That is known only at the
end of the dispatch, so the model finds such conflicts like any other, and `model.py` leaves them out.
"""

from cdna.native import inline, u32, u64
from engines.ordering.rule import wave_of
from engines.ordering.state import AccessRecord, ModelState, WaveUsage


def usage_of(state: ModelState, access: AccessRecord) -> WaveUsage:
    """In a vast grid several waves share an entry, which can only keep a conflict."""
    return state.usage[(u64(access.workgroup) * state.group_waves + wave_of(access)) & state.usage_mask]


@inline
def note_store(state: ModelState) -> None:
    usage_of(state, state.now).stores |= u64(1) << state.store_bits[state.now.site >> 2]


@inline
def note_conflict(state: ModelState, read: AccessRecord, pair: u32) -> None:
    usage_of(state, read).pairs |= u64(1) << pair % 64

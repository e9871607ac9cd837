"""Hashes what each wave found in memory at some sites, whichever order the waves ran in otherwise.

If the sites are a kernel's flags and returning atomics, two runs with one hash differ only by their races.
"""

from cdna import native
from cdna.emulator.core.lanes import offsets_of
from cdna.emulator.core.layout import ResidentWave, Span, Step
from cdna.emulator.core.reporting import mix
from cdna.emulator.steering.state import steering, wave_state
from cdna.emulator.steering.winner import lane_byte
from cdna.events import Effect
from cdna.native import inline, u32, u64


@inline
def start_wave(slot: ResidentWave) -> None:
    own = wave_state(slot)
    own.found = own.found_before = mix(u64(slot.group.index) << 8 | slot.index)
    own.polled_site = 0


@inline
def access(slot: ResidentWave, step: Step, span: Span, lanes: u64, effect: u32) -> None:
    """Of the rounds of a poll, only the last counts."""
    state, own = steering(slot), wave_state(slot)
    if own.polled_site != step.site:
        own.found_before = own.found
    found = own.found_before
    while lanes:
        lane = native.trailing_zeros(lanes)
        lanes &= lanes - 1
        for byte in range(0, span.width, 4):
            returned = lane_byte(slot.thread.loaded + span.row, lane, u32(byte))
            place = returned if step.atomic else span.base + offsets_of(span)[lane] + byte & ~3
            found = mix(found + native.load(u32, place))
    state.sync_order += found - own.found
    changes = effect == Effect.STORE or (step.atomic and slot.thread.changed)
    own.found, own.polled_site = found, u64(0) if changes else step.site

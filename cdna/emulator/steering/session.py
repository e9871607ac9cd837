"""Sets a dispatch up for steering, and hands each hook to the kinds of steering that it asks for."""

import ctypes
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from cdna import native
from cdna.device import Launch, Schedule
from cdna.emulator.core.layout import SCRATCH, ResidentWave, Span, Step
from cdna.emulator.installed import installed
from cdna.emulator.program import mapped
from cdna.emulator.state import LANES
from cdna.emulator.steering import late, stale, sync_order, winner
from cdna.emulator.steering.state import (
    BUCKETS,
    ENTRIES,
    NO_SITE,
    Caches,
    Entry,
    SteeringState,
    WaveState,
    steering,
)
from cdna.events import Effect, Space
from cdna.native import function, u32, u64

_LANE_STRIDE = 37  # from one seed's winner to the next one's


@function
def _start_wave(slot: ResidentWave) -> None:
    late.start_wave(slot)
    stale.start_wave(slot)
    sync_order.start_wave(slot)


@function
def _before_step(slot: ResidentWave, step: Step) -> None:
    if steering(slot).late != NO_SITE:
        late.before_step(slot, step)
    if steering(slot).stale != NO_SITE:
        stale.before_step(slot, step)


@function
def _after_step(slot: ResidentWave, step: Step) -> None:
    if steering(slot).late != NO_SITE:
        late.after_step(slot)
    if steering(slot).stale != NO_SITE:
        stale.after_step(slot, step)


@function
def _access(slot: ResidentWave, step: Step, span: Span, lanes: u64, effect: u32) -> None:
    state = steering(slot)
    if state.is_sync[step.site >> 2] and span.space != SCRATCH:
        sync_order.access(slot, step, span, lanes, effect)
    if step.site == state.winner and effect == Effect.STORE and span.space != SCRATCH and not step.to_lds:
        winner.before_store(slot, span)
    if state.stale != NO_SITE and span.space == Space.GLOBAL and not span.region.tool:
        stale.access(slot, step, span, lanes, effect)


_HOOKS = {
    "start_wave": _start_wave,
    "before_step": _before_step,
    "after_step": _after_step,
    "access": _access,
}


@cache
def _library() -> native.Library:
    return installed().load_library("steering", _HOOKS)


@contextmanager
def steered(dispatch: Any, launch: Launch, schedule: Schedule) -> Iterator[Any]:
    """Gives the SteeringState."""
    with ExitStack() as stack:

        def zeros(size: int) -> int:
            pages, start = mapped(size)
            stack.enter_context(pages)
            return start

        state = native.ctype(SteeringState)()
        for name in _HOOKS:
            setattr(state.hooks, name, _library().address(name))
        state.late, state.stale, state.winner = (
            each.site if each else NO_SITE for each in (schedule.late, schedule.stale, schedule.winner)
        )
        state.first_lane = schedule.seed * _LANE_STRIDE % LANES
        state.waves_per_workgroup = launch.waves_per_workgroup
        resident = min(dispatch.capacity, dispatch.workgroups) * launch.waves_per_workgroup
        state.waves = zeros(resident * native.sizeof(WaveState))
        state.is_sync = zeros(dispatch.image_size // 4 + 1)
        for site in schedule.sync_sites:
            ctypes.c_bool.from_address(state.is_sync + site // 4).value = True
        if schedule.stale:
            state.caches = zeros(dispatch.workgroups * native.sizeof(Caches))
            state.buckets, state.entries = zeros(4 * BUCKETS), zeros(ENTRIES * native.sizeof(Entry))
        dispatch.steering = ctypes.addressof(state)
        yield state

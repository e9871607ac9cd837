"""Runs launches on the emulator, and gives their events to the reference model."""

from __future__ import annotations

import ctypes
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import count
from math import prod
from typing import cast

from cdna.device import Completion, Device, Launch, Module, Schedule
from cdna.emulator import Emulator
from cdna.events import Sink
from engines.sites import discover
from fuzz.reference.model import ReferenceConflict, ReferenceModel
from fuzz.reference.stream import steps
from wavesan.execution.executor import Executor
from wavesan.execution.launches import run_round
from wavesan.launch.steps import LaunchStep
from wavesan.recipe.job import Job

# The model forgets next to nothing, so these bound its time and memory.
MOST_BYTES = 4_000_000
_MOST_EVENT_BYTES = 64 << 20

_CONSUME = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint64)


@dataclass(frozen=True)
class ReferenceResult:
    conflicts: frozenset[ReferenceConflict]
    execution: Completion  # its faults are the emulator's: hangs, bad addresses, registers used too early
    whole: bool  # False if only the start of the run was modelled: then no conflict proves nothing


def model_launch(
    device: Emulator, module: Module, launch: Launch, schedule: Schedule, most_bytes: int = MOST_BYTES
) -> ReferenceResult:
    """Dispatches a kernel as it stands, on one thread. Raises FlowError if its polls cannot be inferred."""
    sites = discover(module.code, launch.kernel)
    chunks: list[bytes] = []
    emitted = 0

    def consume(context: int, chunk: int, size: int) -> None:
        nonlocal emitted
        emitted += size
        if emitted <= _MOST_EVENT_BYTES:
            chunks.append(ctypes.string_at(chunk, size))

    callback = _CONSUME(consume)
    sink = Sink(ctypes.cast(callback, ctypes.c_void_p).value or 0, 0)
    execution = device.dispatch(module, launch, replace(schedule, threads=1), observer=lambda _: sink)
    model = ReferenceModel(sites, prod(launch.workgroups))
    for step in (step for chunk in chunks for step in steps(chunk)):
        model.take(step)
        if model.bytes_touched > most_bytes:
            break
    whole = execution.finished and emitted <= _MOST_EVENT_BYTES and model.bytes_touched <= most_bytes
    return ReferenceResult(frozenset(model.conflicts), execution, whole)


def model_launches(
    job: Job, bound: list[LaunchStep], schedule: Schedule, most_bytes: int = MOST_BYTES, skipped: int = 0
) -> list[ReferenceResult]:
    """Models each launch after the first `skipped`, up to the first that does not finish."""
    results: list[ReferenceResult] = []
    order = count()

    def modelled(device: Device, module: Module, launch: Launch, schedule: Schedule) -> Completion:
        if next(order) < skipped:
            return device.dispatch(module, launch, schedule)
        results.append(model_launch(cast(Emulator, device), module, launch, schedule, most_bytes))
        return results[-1].execution

    with (
        closing(Emulator()) as device,
        run_round(Executor(job, dispatcher=modelled), bound, device, schedule),
    ):
        return results

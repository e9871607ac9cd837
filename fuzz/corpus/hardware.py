"""The first test of a real GPU, for `wavesan doctor --device hip`: the corpus, held against the emulator."""

from __future__ import annotations

import struct
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from typing import Any, cast

from cdna.asmkernel import AsmKernel
from cdna.device import Device, Launch, Schedule
from cdna.hip import HipDevice
from engines.gaps import Gap
from fuzz.corpus.answers import summary
from fuzz.corpus.cases import CaseVariant, load_cases
from fuzz.corpus.expectations import right_answers
from fuzz.corpus.runner import for_gpu
from fuzz.corpus.trials import Conditions, job_for
from patcher.probes import instrumenter_names
from wavesan.devices.access import open_device
from wavesan.devices.gpu_test import CROSS_DIE, UNPATCHED, GpuTrial
from wavesan.execution.executor import Executor, run_unchecked
from wavesan.execution.input_file import InputFile
from wavesan.execution.launches import run_round
from wavesan.launch.steps import bind
from wavesan.recipe.model import DeviceName
from wavesan.report.model import Report
from wavesan.report.verdict import gaps_of
from wavesan_support import bounded
from wavesan_support.limits import Ending

_LIMITS = bounded.Limits(seconds=240, memory=None)
_WAVES = 256  # one to a workgroup, so that they spread over all dies
_SPINS = 1 << 20
# What the probes rely on: a ticket from a scalar atomic, a scalar load that sees another die's update, and a
# scalar store that reaches the host. The wait is bounded, so that a GPU which lacks them does not hang.
_TAKE_TURNS = f"""
    s_load_dwordx2 s[4:5], s[0:1], 0
    s_mov_b32 s6, 1
    s_mov_b32 s8, {_SPINS}
    s_waitcnt lgkmcnt(0)
    s_atomic_add s6, s[4:5], 0 glc
wait:
    s_load_dword s7, s[4:5], 64 glc
    s_waitcnt lgkmcnt(0)
    s_sub_u32 s8, s8, 1
    s_cbranch_scc1 pass
    s_cmp_lt_u32 s7, s6
    s_cbranch_scc1 wait
pass:
    s_lshl_b32 s6, s6, 2
    s_store_dword s7, s[4:5], s6 offset:128
    s_waitcnt lgkmcnt(0)
    s_dcache_wb
    s_mov_b32 s9, 1
    s_atomic_add s9, s[4:5], 64
    s_waitcnt lgkmcnt(0)
"""


@dataclass(frozen=True)
class _Run:
    report: Report
    gaps: list[Gap]
    outputs_match: bool  # those that the case states
    buffers: dict[str, Any]


def run_trials(target: str, seconds: float, progress: Callable[[str, int, int], None]) -> Iterator[GpuTrial]:
    """Takes cases in a fixed random order until the time is up. A GPU that hangs ends the test."""
    variants, started = load_cases(), time.monotonic()
    Random(0).shuffle(variants)
    jobs = [(CROSS_DIE, partial(_take_turns, target))]
    jobs += [(variant.name, partial(_try_case, variant, target)) for variant in variants]
    for done, (name, job) in enumerate(jobs):
        if done > 1 and time.monotonic() - started > seconds:
            return
        run = bounded.call(job, _LIMITS)
        yield from (
            run.value if run.value is not None else [GpuTrial(name, "", False, f"It {run.reason}. {run.log}")]
        )
        progress("cases", done + 1, len(jobs))
        if run.ending is Ending.TIME:
            return


def _take_turns(target: str) -> list[GpuTrial]:
    code = AsmKernel(_TAKE_TURNS, args=("ptr",)).build(target)
    with open_device(DeviceName.HIP) as device:
        module, buffer = device.load(code), device.allocate(128 + 4 * _WAVES, "wavesan doctor")
        launch = Launch(code.kernels[0], (64 * _WAVES, 1, 1), (64, 1, 1), struct.pack("<Q", buffer.address))
        device.dispatch(module, launch, Schedule(seconds=120))
        turns = struct.unpack(f"<{_WAVES}I", device.read(buffer.address + 128, 4 * _WAVES))
    wrong = sum(turn != ticket for ticket, turn in enumerate(turns))
    return [GpuTrial(CROSS_DIE, CROSS_DIE, not wrong, f"{wrong} of {_WAVES} waves missed their turn.")]


def _try_case(case: CaseVariant, target: str) -> list[GpuTrial]:
    variant = for_gpu(case, target)
    if variant is None:
        return []
    trials = []
    with tempfile.TemporaryDirectory(prefix="wavesan-") as folder, open_device(DeviceName.HIP) as gpu:
        path = Path(folder, "case.hsaco")
        path.write_bytes(variant.build())
        for engine in (UNPATCHED, *instrumenter_names()):
            if engine != UNPATCHED and not right_answers(variant, engine):
                continue
            with open_device(DeviceName.EMULATOR) as emulator:
                expected = _run(variant, path, engine, emulator)
            with cast(HipDevice, gpu).timing() as seconds:
                got = _run(variant, path, engine, gpu)
            fits = engine == UNPATCHED or any(
                each.fits(got.report, got.gaps) for each in right_answers(variant, engine)
            )
            said = f"GPU: {summary(got.report)}; emulator: {summary(expected.report)}."
            detail = "" if engine == UNPATCHED else said
            trials.append(
                GpuTrial(
                    variant.name,
                    engine,
                    fits and got.outputs_match,
                    detail if got.outputs_match else "Its output is wrong.",
                    same_bytes=got.buffers == expected.buffers,
                    gpu_seconds=sum(seconds),
                )
            )
    return trials


def _run(variant: CaseVariant, path: Path, engine: str, device: Device) -> _Run:
    conditions = Conditions(DeviceName(device.name), schedules=1)
    job = job_for(variant, path, instrumenter_names()[0] if engine == UNPATCHED else engine, conditions)
    executor = Executor(job, dispatcher=run_unchecked if engine == UNPATCHED else None)
    file = InputFile(job)
    steps = bind(job, file)
    executor.result.add_object(file.seen(steps[0].source))
    with run_round(executor, steps, device, executor.schedule()) as done:
        matches = all(each.matches for each in done.compare_outputs())
        buffers = {name: data for name, (_, data) in done.memory.results(saving=True).buffers.items()}
    return _Run(executor.report(), gaps_of(job.recipe, executor.result), matches, buffers)

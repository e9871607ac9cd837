"""Generated kernels, patched with each register source, on both schedules.

WAVESAN_SEEDS=FIRST:STOP chooses them. Each has a time limit, so one that never ends fails by its seed.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.fuzz.equivalence import refusals_of
from wavesan_support import bounded

pytestmark = pytest.mark.long

LIMITS = bounded.Limits(seconds=300, memory=None)


def compared(seed):
    return bounded.call(partial(refusals_of, seed), LIMITS)


def test_patching_keeps_every_output():
    seeds = range(*map(int, os.environ.get("WAVESAN_SEEDS", "0:200").split(":")))
    failed, refused = {}, {}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for done, (seed, run) in enumerate(zip(seeds, pool.map(compared, seeds), strict=True), 1):
            print(f"\r{done} of {len(seeds)} kernels", end="", flush=True)
            if run.value is None:
                failed[seed] = run.reason
            elif run.value:
                refused[seed] = run.value
    print(f"\nRefused with some register source: {refused}")
    assert failed == {}
    assert len(refused) <= len(seeds) // 10

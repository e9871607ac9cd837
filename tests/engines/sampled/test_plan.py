"""Follows plans as the probes do."""

import numpy as np
import pytest

from cdna.asmkernel import AsmKernel
from cdna.device import Launch
from cdna.events import Space
from engines.sampled import plan

ACCESSES = 96
LONG = [Space.LDS, Space.GLOBAL] * 5


def watched(workgroups, seed, period, counted=LONG):
    """By space, workgroup, wave and access."""
    launch = Launch(AsmKernel("").build().kernels[0], (64 * workgroups, 1, 1), (64, 1, 1), b"")
    words = np.frombuffer(plan.plan_for(launch, 0, seed, period, counted), "<u4").astype(np.int64)
    starts = words[plan.STARTS // 4 :].reshape(-1, 8)
    found = np.zeros((len(Space), len(starts), ACCESSES), bool)
    for space in Space:
        step, place = starts[:, space], starts[:, plan.SKIPS // 4 + space]
        while (is_within := place < ACCESSES).any():
            found[space, is_within, place[is_within]] = True
            at = (step - plan.plan_at(0)) // 4
            step, place = words[at + 1], place + -words[at] % (1 << 32)
    return found.reshape(len(Space), workgroups, -1, ACCESSES)


@pytest.mark.parametrize("period", [2, 6, 32])
def test_a_pair_of_accesses_is_watched_as_often_as_at_an_even_rate(period):
    for sample, share in zip(watched(2048, 5, period), (0.5, 1), strict=True):
        pairs = sample[:, :8].mean(axis=-1) * sample[:, 8:].mean(axis=-1)
        assert pairs.mean() == pytest.approx(period**-2, rel=0.02)
        assert sample.mean(axis=(0, 1, 2)) == pytest.approx(share / period, rel=0.02)
        assert sample.mean(axis=(0, 1)) == pytest.approx(share / period, rel=0.4)


@pytest.mark.parametrize("workgroups", [1, 3, 4, 7, 50])
def test_four_schedules_watch_the_lds_of_every_workgroup(workgroups):
    turns = np.array([watched(workgroups, seed, 32)[Space.LDS].any(axis=(1, 2)) for seed in range(9, 13)])
    assert turns.any(axis=0).all() and turns.any(axis=1).all()


@pytest.mark.parametrize("counted", [LONG, LONG[:2]])
def test_a_period_of_one_watches_everything(counted):
    assert watched(12, 0, 1, counted).all()


@pytest.mark.parametrize("space", Space)
def test_the_first_access_is_always_watched(space):
    assert all(watched(8, seed, 1 << 16, [space] * 9)[space, 0, 0, 0] for seed in range(4))

"""The vector paths, the memo, pruning, collection and threads must not change what is found."""

import random

import pytest

from cdna.events import Effect, EventKind, Queue, Scope, Space
from tests.engines.ordering.scripts import Script


def random_script(seed, flags=True, values=(0, 0, 1, range(64)), atomics=True):
    rng = random.Random(seed)
    script = Script(workgroups=3, waves=3, global_flags=flags, lds_bytes=2048)
    effects = [Effect.LOAD] * 6 + [Effect.STORE] * 2 + [Effect.UPDATE, Effect.FETCH_UPDATE] * atomics
    sites = [
        (
            rng.choice(list(Space)),
            rng.choice(effects),
            rng.choice([1, 2, 4, 4, 8, 12, 16]),
            rng.choice([0, 0, 2]),
        )
        for _ in range(8)
    ]
    for _ in range(rng.randrange(5, 60)):
        who, choice = rng.choice(script.waves), rng.random()
        if choice < 0.5:
            site = rng.randrange(len(sites))
            space, effect, width, scope = sites[site]
            start = rng.choice([0, 64, 192, 960, 961]) + (65000 if space == Space.GLOBAL else 0)
            stride = rng.choice([0, width, width, 16])
            at = [start + lane * stride for lane in range(rng.choice([1, 5, 64]))]
            queue = Queue.DS if space == Space.LDS else Queue.VECTOR
            value = rng.choice(values)
            script.access(who, queue, space, effect, at, width, value, scope, 4 + 4 * site)
        elif choice < 0.8:
            for each in script.waves:
                script.wait(each, rng.choice([0, 0, 1]), rng.choice([0, 0, 0, 1]))
            script.barrier(who[0])
        elif choice < 0.97:
            script.event(who, rng.choice([EventKind.WRITE_BACK, EventKind.INVALIDATE]), scope=Scope.SC1)
        elif len(script.waves) > 1:
            script.end(who)
    return script


def pairs(result):
    assert result.losses == ()
    return {conflict.key for conflict in result.conflicts}


@pytest.mark.parametrize("flags", [True, False])
def test_every_shortcut_finds_the_same_pairs(flags):
    sizes = set()
    for seed in range(150):
        script = random_script(seed, flags)
        plain = pairs(script.check(shortcuts=False))
        assert pairs(script.check()) == plain, seed
        assert pairs(script.check(slack=0)) == plain, seed
        sizes.add(len(plain))
    assert {0, 1, 5} <= sizes


@pytest.mark.parametrize("value", [0, None])
def test_threads_find_the_same_pairs(value):
    for seed in range(100):
        script = random_script(seed, flags=False, values=[value], atomics=value is None)
        assert pairs(script.check(threads=3)) == pairs(script.check()), seed


def long_script(rounds):
    script = Script(workgroups=1)
    for _ in range(rounds):
        for who in script.waves:
            script.memory(who, Effect.LOAD, range(0, 256, 4), site=4)
            script.memory(who, Effect.FETCH_UPDATE, 512, site=8)
            script.lds(who, Effect.STORE, who[1] * 2, width=2, site=12)
    return script


def test_memory_does_not_follow_the_length_of_the_run():
    assert long_script(1000).faults(slack=200, capacity=2000) == []


def test_a_full_table_is_a_loss_and_no_race():
    result = long_script(1000).check(slack=1 << 20, capacity=2000)
    assert (result.losses, result.conflicts) == (("the ordering model ran out of memory",), ())


def test_damaged_events_are_survived():
    rng, losses = random.Random(1), set()
    for seed in range(150):
        script = random_script(seed)
        index = rng.randrange(len(script.events))
        group, data = script.events[index][0], bytearray(script.events[index][1])
        data[rng.randrange(min(len(data), 64))] = rng.randrange(256)
        script.events[index] = group, bytes(data)
        losses.update(script.check().losses)
    assert losses == {"the events are damaged"}


def test_values_that_change_in_place_share_their_histories():
    rng, script = random.Random(2), Script(workgroups=1, waves=1)
    for _ in range(40):
        for start in range(0, 4096, 256):
            values = [rng.randrange(2**32) & 0x01010100 | len(script.events) % 256 for _ in range(64)]
            script.memory((0, 0), Effect.STORE, range(start, start + 256, 4), value=values, site=4)
    assert script.faults(slack=100, capacity=1000) == []

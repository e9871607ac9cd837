"""Accesses that have a pattern may stay in a log. The result must be that of checking each at once."""

import random
from dataclasses import replace

import pytest

from cdna.events import Effect, EventKind, Queue, Scope, Space
from tests.engines.ordering.scripts import Script


def random_script(seed, patterned):
    """Waves mostly keep to their own bytes, so that the logs fill before anything meets them."""
    rng = random.Random(seed)
    script = Script(workgroups=3, waves=3, lds_bytes=8192, lds_flags=False, global_flags=seed % 3 == 0)
    kinds = [(Space.LDS, Queue.DS, Effect.LOAD)] * 4 + [(Space.LDS, Queue.DS, Effect.STORE)] * 3
    kinds += [(Space.GLOBAL, Queue.VECTOR, Effect.LOAD)] * 3 + [(Space.GLOBAL, Queue.VECTOR, Effect.STORE)]
    kinds += [(Space.LDS, Queue.VECTOR, Effect.STORE), (Space.LDS, Queue.DS, Effect.UPDATE)]
    sites = []
    for _ in range(6):
        space, queue, effect = rng.choice(kinds)
        width = rng.choice([1, 2, 4, 4, 8, 16])
        stride, lanes = rng.choice([0, width, width, width, 2 * width]), rng.choice([1, 5, 32, 64])
        start = rng.choice([0, 2, 512, 1024]) + (rng.choice([65000, 1 << 20]) if space == Space.GLOBAL else 0)
        apart, value = rng.choice([0, 0, width, 2048]), rng.choice([0, range(64), None])
        sites.append((space, queue, effect, width, stride, lanes, start, apart, value))
    waits = rng.choice([[0], [0, 0, 0, 1]])
    for _ in range(rng.randrange(10, 80)):
        who, choice = rng.choice(script.waves[: rng.choice([3, 9])]), rng.random()
        if choice < 0.25 and script.info["global_flags"]:
            script.wait(who, 0, 0)
            script.release(who)
            script.memory(who, Effect.FETCH_UPDATE, 1 << 22, scope=Scope.SC1, site=404)
            script.wait(who, 0, 0)
            script.acquire(who)
        elif choice < 0.7:
            site = rng.randrange(len(sites))
            space, queue, effect, width, stride, lanes, start, apart, value = sites[site]
            at = [start + apart * who[1] + lane * stride for lane in range(lanes)]
            value, has_pattern = 7 if rng.random() < 0.05 else value, rng.random() < 0.97
            script.access(
                who, queue, space, effect, at, width, value, 0, 4 + 4 * site, patterned & has_pattern
            )
        elif choice < 0.8:
            script.event(
                who, EventKind.WAIT, operand=rng.choice([0, 63]) | rng.choice([0, 1, 15]) << 8, site=400
            )
        elif choice < 0.95:
            for each in script.waves:
                script.wait(each, rng.choice(waits), rng.choice(waits))
            script.barrier(who[0])
        else:
            for each in [each for each in script.waves if each[0] == who[0] != 0]:
                script.end(each)
    return script


@pytest.mark.parametrize("most_threads", [1, 3])
def test_logs_change_nothing_in_the_result(most_threads):
    sizes, same_values = set(), 0
    for seed in range(50):
        plain, patterned = (random_script(seed, each) for each in (False, True))
        threads = 1 if plain.info["global_flags"] else most_threads
        expected = plain.check(threads)
        assert not expected.losses
        assert patterned.check(threads) == expected, seed
        crowded = patterned.check(threads, slack=0)
        assert replace(crowded, conflicts=()) == replace(expected, conflicts=()), seed
        assert {each.key for each in crowded.conflicts} == {each.key for each in expected.conflicts}, seed
        sizes.add(len(expected.conflicts))
        same_values += expected.same_value_stores
    assert {0, 1, 2} <= sizes and same_values


@pytest.mark.parametrize("space", list(Space))
def test_a_read_is_remembered_beyond_the_end_of_a_log(space):
    script = Script(workgroups=1, lds_bytes=1 << 16, lds_flags=False, global_flags=False)
    queue = Queue.DS if space == Space.LDS else Queue.VECTOR
    for address in range(0, 20000, 4):
        script.access((0, 0), queue, space, Effect.LOAD, address, site=4, patterned=True)
    script.access((0, 1), queue, space, Effect.STORE, 0, site=8, patterned=True)
    assert script.faults(slack=64) == ["BARRIER"]


@pytest.mark.parametrize("effect", [Effect.LOAD, Effect.STORE])
@pytest.mark.parametrize("earlier_reads", [0, 2])
def test_a_pattern_that_was_never_defined_is_damage(effect, earlier_reads):
    script = Script(lds_flags=False, global_flags=False)
    for _ in range(earlier_reads):
        script.lds((0, 0), Effect.LOAD, width=8, site=4, patterned=True)
    for _ in range(2):
        script.lds((0, 0), effect, site=4, patterned=True)
    del script.events[-2]
    assert script.check().losses == ("the events are damaged",)

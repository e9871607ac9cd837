import random
import struct
from collections import Counter, defaultdict

import pytest

from cdna.events import Effect, EventKind, Queue
from engines.record_replay.replay import CausalOrder

EVENT = struct.Struct("<IBBBBIHHQQ")
PART = struct.Struct("<QQiBBBBBxH4x")


def event(who, kind, site=0, operand=0, sequence=0, effect=None, address=64):
    part = b"" if effect is None else PART.pack(1, address, 0, 4, 1, effect, 0, 0, PART.size)
    return (
        EVENT.pack(EVENT.size + len(part), kind, Queue.VECTOR, 0, bool(part), *who, operand, site, sequence)
        + part
    )


def parse(data):
    offset = 0
    while offset < len(data):
        size, kind, _, _, _, workgroup, wave, _, site, sequence = EVENT.unpack_from(data, offset)
        yield (workgroup, wave), kind, site, sequence
        offset += size


def replayed(batches, **options):
    chunks = []
    order = CausalOrder(chunks.append, **options)
    for batch in batches:
        order.accept(batch)
        order.release()
    return list(parse(b"".join(chunks))), order


def execution(rng, workgroups=3, waves=3):
    """The streams of a random run in which waves meet at barriers, write flags, and end when they like."""
    streams = {(group * 4096, wave): [] for group in range(workgroups) for wave in range(waves)}
    for who, stream in streams.items():
        stream.append(event(who, EventKind.START, operand=waves))
    live, waiting, turn = set(streams), set(), 0
    while live:
        who = rng.choice(sorted(live - waiting))
        kind = rng.choices([EventKind.ACCESS, EventKind.BARRIER, EventKind.END], [30, 8, 1])[0]
        is_flag = kind == EventKind.ACCESS and rng.random() < 0.3
        turn += is_flag
        effect = Effect.STORE if kind == EventKind.ACCESS else None
        streams[who].append(event(who, kind, len(streams[who]), sequence=turn * is_flag, effect=effect))
        waiting |= {who} if kind == EventKind.BARRIER else set()
        live -= {who} if kind == EventKind.END else set()
        siblings = {other for other in live if other[0] == who[0]}
        waiting -= siblings if siblings <= waiting else set()
    return streams


def landing(rng, streams):
    left = {who: list(stream) for who, stream in streams.items() if stream}
    while left:
        who, count = rng.choice(sorted(left)), rng.choice([1, 3, 50])
        yield b"".join(left[who][:count])
        left[who] = left[who][count:]
        left = {who: stream for who, stream in left.items() if stream}


def assert_causal(events, waves=3):
    sites, barriers, ended, turn = defaultdict(list), Counter(), set(), 0
    for who, kind, site, sequence in events:
        siblings = {(who[0], wave) for wave in range(waves)} - ended
        assert all(barriers[other] >= barriers[who] for other in siblings)
        assert site == len(sites[who])
        assert sequence in (0, turn + 1)
        turn += bool(sequence)
        sites[who].append(site)
        barriers[who] += kind == EventKind.BARRIER
        ended |= {who} if kind == EventKind.END else set()


@pytest.mark.parametrize("seed", range(10))
def test_any_landing_order_gives_a_causal_order(seed):
    rng = random.Random(seed)
    streams = execution(rng)
    events, order = replayed(landing(rng, streams))
    assert_causal(events)
    assert (len(events), order.held, order.state.backlog) == (sum(map(len, streams.values())), 0, 0)


@pytest.mark.parametrize("seed", range(10))
def test_what_depends_on_lost_records_is_held_back(seed):
    rng = random.Random(seed)
    streams = execution(rng)
    victim = max(streams, key=lambda who: len(streams[who]))
    streams[victim] = streams[victim][: seed // 2]
    events, order = replayed(landing(rng, streams))
    assert_causal(events)
    assert order.held == sum(map(len, streams.values())) - len(events) > 0


def test_the_backlog_is_bounded_and_a_cut_wave_stays_cut():
    early, late = (0, 0), (0, 1)
    batches = [event(early, EventKind.START, operand=2) + event(early, EventKind.BARRIER, 1)]
    batches += [event(early, EventKind.WAIT, site) for site in range(2, 100)]
    batches += [
        event(late, EventKind.START, operand=2) + event(late, EventKind.END, 1),
        event(early, EventKind.WAIT, 100),
    ]
    events, order = replayed(batches, backlog=10 * EVENT.size)
    assert_causal(events, waves=2)
    assert (len(events), order.held) == (4 + 10, 89)


def polling(rounds, first_turn, who=(0, 0), wait=0):
    return b"".join(
        event(who, EventKind.ACCESS, 1, sequence=first_turn + index, effect=Effect.LOAD)
        + event(who, EventKind.WAIT, 2, wait)
        + event(who, EventKind.INVALIDATE, 3)
        for index in range(rounds)
    )


def test_failed_polls_collapse_but_not_across_a_write():
    writer = event((1, 0), EventKind.START, operand=1) + event(
        (1, 0), EventKind.ACCESS, 9, sequence=501, effect=Effect.STORE
    )
    events, order = replayed(
        [event((0, 0), EventKind.START, operand=1), polling(500, 1), polling(1, 502), writer]
    )
    assert [site for _, kind, site, _ in events if kind != EventKind.START] == [1, 2, 3, 1, 2, 3, 9, 1, 2, 3]
    assert order.held == 0


def test_reads_that_nothing_waits_for_all_keep_their_place_in_the_counter():
    events, _ = replayed([event((0, 0), EventKind.START, operand=1), polling(10, 1, wait=5)])
    assert len(events) == 31

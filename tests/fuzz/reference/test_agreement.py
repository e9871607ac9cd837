import pytest

from tests.fuzz.reference.agreement import assert_agreement


@pytest.mark.parametrize(("engine", "seeds"), [("exact", range(80)), ("record-replay", range(80, 105))])
def test_an_engine_agrees_with_the_reference_model(engine, seeds):
    racy = assert_agreement(seeds, engine)
    assert 0.15 < racy / len(seeds) < 0.85


@pytest.mark.parametrize("engine", ["exact", "record-replay"])
def test_rare_ways_to_an_order(engine):
    """Another wave's write-back, an acquire heard of by way of another workgroup, two flags in flight."""
    assert assert_agreement([1437, 1710, 1984, 2632], engine) == 4

"""A fixed sample of production kernels. tests/long/test_vendor.py has all of them."""

import pytest

from benchmarks import vendor
from patcher.manifest import RegisterSource
from tests.patcher.vendors import patch_all


@pytest.mark.parametrize(
    ("name", "target", "count", "force", "engine"),
    [
        ("aiter", "gfx950", 6, None, "record-replay"),
        ("aiter", "gfx942", 4, None, "record-replay"),
        ("aiter", "gfx950", 2, RegisterSource.SCRATCH, "record-replay"),
        ("cupy", "gfx950", 1, None, "record-replay"),
        *(("aiter", "gfx950", 2, None, engine) for engine in ("inline-shadow", "sampled", "supercollider")),
    ],
)
def test_every_site_of_the_sample_is_patched(name, target, count, force, engine):
    objects = vendor.sample(name, target, count)
    counts = patch_all(objects, force, stride=25, engine=engine)
    assert counts.total() - counts["no site"] >= count
    assert force is None or set(counts) == {force}

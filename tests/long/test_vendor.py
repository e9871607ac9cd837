"""Every engine patches every site of every production kernel, and the validator accepts the result."""

import pytest

from benchmarks import vendor
from patcher.outcome import DEFAULT_ENGINE
from patcher.probes import instrumenter_names
from tests.patcher.vendors import patch_all

pytestmark = pytest.mark.long


@pytest.mark.parametrize(
    ("name", "target", "kernels"),
    [("aiter", "gfx950", 1220), ("aiter", "gfx942", 1281), ("cupy", "gfx950", 2256)],
)
@pytest.mark.parametrize("engine", instrumenter_names())
def test_every_kernel_is_patched(engine, name, target, kernels):
    """LLVM reads all of one engine's code here, and a sample of the others' in `make test`."""
    counts = patch_all(vendor.objects(name, target), engine=engine, llvm_reads=engine == DEFAULT_ENGINE)
    sources = ", ".join(f"{count:,} {source}" for source, count in counts.most_common())
    print(f"\n{engine}, {name} {target}: {sources}")
    assert counts.total() == kernels

"""Every engine patches every site of every production kernel, and the validator accepts the result.

All of it takes many hours of CPU. PYTEST_ADDOPTS='-k "jax and record"' chooses a part.
"""

import pytest

from benchmarks import vendor
from cdna.target import TARGETS
from patcher.outcome import DEFAULT_ENGINE
from patcher.probes import instrumenter_names
from tests.patcher.vendors import patch_all

pytestmark = pytest.mark.long


@pytest.mark.parametrize("name", vendor.LIBRARIES)
@pytest.mark.parametrize("engine", instrumenter_names())
def test_every_kernel_is_patched(engine, name):
    """LLVM reads all of one engine's code here, and a sample of the others' in `make test`."""
    by_target = {target: objects for target in TARGETS if (objects := vendor.objects(name, target))}
    assert by_target
    for target, objects in by_target.items():
        counts = patch_all(objects, engine=engine, llvm_reads=engine == DEFAULT_ENGINE)
        sources = ", ".join(f"{count:,} {source}" for source, count in counts.most_common())
        print(f"\n{engine}, {name} {target}: {sources}")
        assert counts.total() == sum(len(each.code().kernels) for each in objects) > counts["no site"]

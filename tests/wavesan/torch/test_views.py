"""A tensor's bytes as runs, held against NumPy's own indexing."""

from itertools import pairwise

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from wavesan.frontend.client import view_of
from wavesan.server.python.tensors import Runs


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(-13, 13)), max_size=4), st.sampled_from([1, 4]))
def test_runs_hold_exactly_the_bytes_of_a_view(axes, item_bytes):
    shape, strides = tuple(each[0] for each in axes), tuple(each[1] for each in axes)
    items = (1000 + item_bytes * int(np.dot(index, strides)) for index in np.ndindex(shape))
    wanted = {start + byte for start in items for byte in range(item_bytes)}
    view = view_of(1000, shape, strides, item_bytes)
    runs = list(Runs(view))
    assert {byte for start, end in runs for byte in range(start, end)} == wanted
    assert view.extent == (max(wanted) + 1 - min(wanted) if wanted else 0)
    if view.rising:
        assert all(first[1] <= second[0] for first, second in pairwise(runs))

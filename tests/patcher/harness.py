"""Patches, validates and runs the small kernels of the patcher's tests."""

import struct
from functools import cache

import numpy as np

from cdna.codeobject import CodeObject
from cdna.device import Launch, Schedule
from cdna.emulator import Emulator
from patcher import abi
from patcher.manifest import RegisterSource, read_manifest
from patcher.rewrite import RewriteOptions, Rewritten, rewrite
from patcher.validate import validate
from tests.patcher.instrumenters import Trasher

SOURCES = (None, RegisterSource.GROWN, RegisterSource.SPARE, RegisterSource.SCRATCH)
OUTPUT_BYTES = 1 << 16

# Stores v1 at out[x], for a kernel whose first argument is `out`.
STORE_V1 = """
    s_load_dwordx2 s[6:7], s[0:1], 0
    v_lshlrev_b32 v2, 2, v0
    s_waitcnt lgkmcnt(0)
    global_store_dword v2, v1, s[6:7]
"""


@cache
def device():
    return Emulator()


def patched(code, instrumenter=None, force=None, kernels=()):
    answer = rewrite(code, instrumenter or Trasher(), kernels, RewriteOptions(fail_closed=True, force=force))
    assert isinstance(answer, Rewritten), answer.reason
    assert validate(code.data, answer.data) == []
    return CodeObject(answer.data)


def map_of(code, kernel="kernel"):
    return read_manifest(code.data).kernel(kernel)


def arm(module, count=1):
    """Gives a patched module tool buffers."""
    buffers = [device().allocate(OUTPUT_BYTES) for _ in range(count)]
    table = module.variable(abi.TABLE_SYMBOL)
    device().write(table.address, abi.armed_table([each.address for each in buffers]))
    return buffers


def words(allocation):
    return np.frombuffer(device().read(allocation.address, allocation.size), np.uint32)


def dispatch(module, out, *, kernel="kernel", grid=(64, 1, 1), block=None, arguments=b"", hostile=False):
    launch = Launch(
        module.code.kernel(kernel), grid, block or grid, struct.pack("<Q", out.address) + arguments
    )
    execution = device().dispatch(module, launch, Schedule(hostile=hostile))
    assert execution.finished, execution.reason
    assert not execution.faults, execution.faults[0]


def run(code, **launch):
    """The output buffer, and the tool buffer if the object has probes that take one."""
    module, out = device().load(code), device().allocate(OUTPUT_BYTES)
    tool = arm(module)[0] if code.symbol(abi.TABLE_SYMBOL) else None
    dispatch(module, out, **launch)
    return words(out), tool and words(tool)


def assert_same_output(code, copy, **launch):
    """Gives Trasher's count, which its scalar, carried and vector state must agree on."""
    expected, _ = run(code, **launch)
    assert expected.any()
    for hostile in (False, True):
        found, counts = run(copy, hostile=hostile, **launch)
        np.testing.assert_array_equal(found, expected)
        assert counts[0] == counts[2] >= counts[1] > 0
    return counts[1]

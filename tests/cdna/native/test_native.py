import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest

from cdna import native
from cdna.native import Array, Ptr, Struct, Vector, f16, f32, function, i32, i64, inline, u8, u16, u32, u64

Row = Annotated[Vector, u32, 64]


class Inner(Struct):
    flag: native.boolean
    value: u64


class Outer(Struct):
    tag: u8
    inner: Inner
    grid: Annotated[Array[u16], 2, 3]
    row: Row
    next: "Ptr[Outer]"


def compiled(target):
    return native.load_library(f"test {target.body.__qualname__}", {"f": target})["f"]


def test_layout_agrees_with_ctypes():
    mirror = native.ctype(Outer)
    assert native.sizeof(Outer) == native.dtype(Outer).itemsize == 304
    for name, _ in mirror._fields_:
        assert native.offsetof(Outer, name) == getattr(mirror, name).offset


def test_control_flow_matches_python():
    def body(n: i64) -> i64:
        total, pair = 0, (1, 2)
        for i in range(n):
            if i % 3 == 0 and not i % 2:
                continue
            if 20 < i < 25 or total > 900:
                break
            for j in (1, 2, 3):
                if j > i:
                    break
                total += j if i & 1 else -j
            pair = (pair[1], pair[0] + i)
        for k in range(n - 1, -1, -2):
            total += min(k, 7)
        while True:
            if total < 10:
                return total * 1000 + pair[0]
            total //= 2

    run = compiled(function(body))
    assert [run(n) for n in range(40)] == [body(n) for n in range(40)]


def test_records_arrays_and_pointers():
    @inline
    def find(node, tag):
        while node:
            if node.tag == tag:
                return node
            node = node.next
        return 0

    @function
    def body(head: Outer) -> u32:
        node = find(head, 9)
        node.inner = head.inner
        node.inner.value += 1
        node.grid[1][2] = 0x12345
        node.row = native.iota(u32, 64) * node.tag
        return node.inner.flag and node.row[3] == 27

    first, second = native.ctype(Outer)(), native.ctype(Outer)(tag=9)
    first.next, first.inner.value, first.inner.flag = ctypes.addressof(second), 41, True
    assert compiled(body)(first) == 1
    assert (second.inner.value, second.grid[1][2], second.row[63]) == (42, 0x2345, 567)


def test_vector_operations_match_numpy():
    @function
    def body(rows: Ptr[Row], bits: u64) -> u32:
        a, mask = rows[0], native.unpack(bits, 64)
        rows[1] = native.select(mask, i32(a) >> 33, ~a)
        rows[2] = native.permute(a, 63 - native.iota(u32, 64))
        rows[3] = native.concat(a[1::2], a[0:8], a[0:24])
        rows[4] = native.gather(u32, native.address(rows) + u64(a & 63) * 4, mask, 5)
        rows[5] = native.bitcast(
            native.intrinsic("llvm.floor", native.vector(f32, 64), f32(f16(a & 1023)) / 3), u32
        )
        native.store(rows + 6, native.popcount(a), mask)
        native.scatter(native.iota(i32, 64) // 2 * 4, a, base=rows + 7)
        rows[8] = native.load(Row, rows, ~mask, 1) + native.table(u32, [4, 5])[bits & 1]
        return native.reduce("max", a) ^ u32(native.pack(a > 2**31) >> 32)

    rows = np.zeros((9, 64), np.uint32)
    rows[0] = a = np.random.default_rng(0).integers(0, 2**32, 64, dtype=np.uint32)
    mask = np.arange(64) % 4 == 0
    high = sum(int(big) << lane for lane, big in enumerate(a[32:] > 2**31))
    assert compiled(body)(rows, 0x1111111111111111) == a.max() ^ high
    expected = [
        np.where(mask, (a.view(np.int32) >> 1).view(np.uint32), ~a),
        a[::-1],
        np.concatenate([a[1::2], a[:8], a[:24]]),
        np.where(mask, a[a & 63], 5),
        ((a & 1023) // 3).astype(np.float32).view(np.uint32),
        np.where(mask, np.bitwise_count(a), 0),
        np.concatenate([a[1::2], np.zeros(32)]),
        np.where(mask, 1, a) + 5,
    ]
    np.testing.assert_array_equal(rows[1:], expected)


def test_calls_recursion_and_atomics():
    @function
    def factorial(n: u64) -> u64:
        return 1 if n < 2 else n * factorial(n - 1)

    @function
    def body(n: u64) -> u64:
        cell = native.external("malloc", Ptr[u64], 8)
        cell[0] = native.call(native.function_address(factorial), u64, n)
        before = native.atomic("add", cell, 1)
        native.compare_exchange(cell, before + 1, before + 7)
        result = cell[0]
        native.external("free", None, cell)
        return result

    assert compiled(body)(5) == 127


def test_compile_time_values_stay_constant():
    def make(mode):
        @function
        def body(x: u32) -> u32:
            for _ in range(2):
                copies = 3
                match mode:
                    case ("add", amount):
                        x += sum([amount for _ in native.unrolled(copies)])
                    case _:
                        x = (lambda y: y * x)(x)
            return x

        return native.load_library(f"test {mode}", {"f": body})["f"]

    assert (make(("add", 2))(3), make("square")(3)) == (15, 81)


def narrows(x: u64) -> u64:
    total = u32(0)
    for _ in range(3):
        total += x
    return total


def branches_on_lanes(x: u64) -> u64:
    return 1 if native.splat(x, 4) > 2 else 0


def stores_a_float(x: Ptr[u64]) -> None:
    x[0] = f32(1)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (narrows, "would lose bits"),
        (branches_on_lanes, "branch on a vector"),
        (stores_a_float, "expected u64"),
    ],
)
def test_mistakes_are_named(body, message):
    with pytest.raises(native.CompileError, match=message):
        compiled(function(body))


def test_documented_example_is_cached_and_survives_a_damaged_cache(tmp_path):
    page = (Path(__file__).parents[3] / "docs/internals/native.md").read_text()
    example = tmp_path / "example.py"
    example.write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    os.utime(example, (0, 0))
    script = "from cdna.native import on_compile\nwith on_compile(lambda: print('compiling')): import example"
    environment = {**os.environ, "WAVESAN_CACHE": str(tmp_path / "cache")}

    def run():
        return subprocess.check_output(
            [sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True
        )

    assert (run(), run()) == ("compiling\n", "")
    for entry in (tmp_path / "cache/native").iterdir():
        entry.write_bytes(entry.read_bytes()[:-9])
    assert run() == "compiling\n"

from contextlib import suppress

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings, strategies

from wavesan.errors import UsageError
from wavesan.launch.arrays import contents, scalar_bytes
from wavesan.launch.elements import TYPES, Family
from wavesan.launch.grammar import parse_argument
from wavesan.launch.layout import record_slots
from wavesan.recipe.files import Folder


def parse(text):
    return parse_argument(text, Folder()).value


def values(text, name="a", seed=0, target="gfx950"):
    data, layout = contents(parse(text), name, seed, target)
    return layout.values(data)


@pytest.mark.parametrize("name", TYPES)
def test_random_values_lie_in_their_range_and_survive_saving(name, tmp_path):
    data, layout = contents(parse(f"{name}[4096]"), "a", 0, "gfx950")
    numbers = layout.values(data).astype(np.float64)
    low, high = (-1, 1) if TYPES[name].family is Family.FLOAT else (0, 100)
    assert low <= numbers.min() < numbers.max() < high
    assert len(data) == 4096 * TYPES[name].bits // 8
    layout.save(data, tmp_path / "a.npy")
    assert contents(parse(f"{name}@{tmp_path}/a.npy"), "a", 0, "gfx950")[0] == data


def test_random_values_follow_the_seed_and_the_name():
    streams = [values("f32[8]", *each).tobytes() for each in (("a", 0), ("a", 0), ("a", 1), ("b", 0))]
    assert streams[0] == streams[1]
    assert len(set(streams)) == 3


def test_fills_shapes_and_spellings():
    assert values("I32[ 2, 3 ] = IOTA").tolist() == [[0, 1, 2], [3, 4, 5]]
    assert values("float16[2*2]=-inf").tolist() == [-np.inf] * 4
    assert values("u64[1]=18446744073709551615").tolist() == [2**64 - 1]
    assert values("i32[1]=0xffffffff").tolist() == [-1]
    assert values("fp8[1]=1").tobytes() == b"\x38"
    assert values("fp8[1]=1", target="gfx942").tobytes() == b"\x40"
    assert contents(parse("fp4[3]=iota"), "a", 0, "gfx950")[0] == b"\x20\x04"
    assert scalar_bytes(TYPES["bf16"], 1.5) == b"\xc0\x3f"


def test_files_are_loaded_by_value_or_by_bits(tmp_path):
    numbers = np.array([[1.5, -2], [3, 0.25]])
    narrow = numbers.astype(ml_dtypes.bfloat16)
    for array in (numbers, np.asfortranarray(numbers), numbers.astype(">f4"), narrow, narrow.view(np.uint16)):
        np.save(tmp_path / "x.npy", array)
        assert values(f"bf16@{tmp_path}/x.npy").tobytes() == narrow.tobytes()
    np.save(tmp_path / "x.npy", narrow)
    with pytest.raises(UsageError, match="name its type"):
        values(f"@{tmp_path}/x.npy")
    np.save(tmp_path / "x.npy", np.array([1, 2**40]))
    with pytest.raises(UsageError, match="does not fit in i32"):
        values(f"i32@{tmp_path}/x.npy")
    (tmp_path / "x.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-3])
    with pytest.raises(UsageError, match="not a whole"):
        values(f"@{tmp_path}/x.npy")


@pytest.mark.parametrize(
    "text", ["f32[1,024]", "f16[1]=1e9", "u8[1]=256", "i32[1]=1.5", "f32[-1]", "{0:a", "f33[1]"]
)
def test_what_would_be_misread_is_refused(text):
    with pytest.raises(UsageError):
        values(text)


@pytest.mark.parametrize("text", ["{}:null", "a+{}", "f32[{}]", "f32[0,{}]", "i32={}"])
@pytest.mark.parametrize("digits", [30, 5000])
def test_huge_numbers_are_refused(text, digits):
    with pytest.raises(UsageError):
        parse(text.format("9" * digits))


def test_fields_are_aligned_as_in_c():
    slots = record_slots(parse("{u8=1, f32[2,2], i16=2, {u8=1, f64=2}, 64:u8=3, u32=4}").fields)
    assert [slot.offset for slot in slots] == [0, 8, 16, 24, 64, 68]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(strategies.lists(strategies.sampled_from([*"{}[],:=@+-*~ a07\0", "f32", "u8", "0x", "null", "bytes"])))
def test_any_text_parses_or_is_refused(pieces):
    with suppress(UsageError):
        assert parse("".join(pieces)) is not None

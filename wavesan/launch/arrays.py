"""Makes, loads and saves the contents of buffers."""

import io
import math
import os
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavesan.errors import UsageError
from wavesan.launch.elements import ElementType, Family, find_type
from wavesan.launch.grammar import Fill, GeneratedBuffer, LoadedBuffer
from wavesan.recipe.files import write_whole

Array = NDArray[Any]

_RANDOM_INTEGERS_BELOW = 100
_COPIES = 3  # of a buffer, at the peak of filling it


@dataclass(frozen=True)
class ArrayLayout:
    """How to read a buffer's bytes."""

    element: ElementType
    shape: tuple[int, ...]

    def values(self, data: bytes) -> Array:
        if self.element.bits < 8:
            return _unpack(np.frombuffer(data, np.uint8), self.element)[: math.prod(self.shape)].reshape(
                self.shape
            )
        return np.frombuffer(data, dtype_of(self.element)).reshape(self.shape)

    def save(self, data: bytes, path: Path) -> None:
        """A type that NumPy lacks is saved as its bits, which `TYPE@FILE` reads back."""
        values = np.frombuffer(data, np.uint8) if self.element.bits < 8 else self.values(data)
        file = io.BytesIO()
        np.save(file, values if self.element.in_numpy else values.view(f"u{values.itemsize}"))
        write_whole(path, file.getbuffer())


def dtype_of(element: ElementType) -> np.dtype[Any]:
    if element.in_numpy:
        return np.dtype(element.dtype)
    import ml_dtypes  # noqa: PLC0415 (slow to load)

    found: np.dtype[Any] = np.dtype(getattr(ml_dtypes, element.dtype))
    return found


def contents(
    buffer: GeneratedBuffer | LoadedBuffer, name: str, seed: int, target: str
) -> tuple[bytes, ArrayLayout]:
    if isinstance(buffer, GeneratedBuffer):
        element = buffer.element.on(target)
        array = _generate(buffer, element, name, seed)
    else:
        array, element = _load(buffer, target)
    return _pack(array, element), ArrayLayout(element, array.shape)


def scalar_bytes(element: ElementType, value: int | float) -> bytes:
    return _pack(_convert(np.array([value]), element), element)


def _generate(buffer: GeneratedBuffer, element: ElementType, name: str, seed: int) -> Array:
    count = math.prod(buffer.shape)
    if element.size(count) > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // _COPIES:
        raise UsageError(
            f"{name} would take {element.size(count):,} bytes, too many for this machine's memory."
        )
    match buffer.fill:
        case Fill.RANDOM:
            # Each buffer has a stream of its own, so adding one leaves the others as they were.
            array = _random(np.random.default_rng([seed, zlib.crc32(name.encode())]), element, count)
        case Fill.IOTA:
            with np.errstate(over="ignore"):
                array = np.arange(count).astype(dtype_of(element))
        case Fill.EMPTY:
            array = np.zeros(count, dtype_of(element))
        case value:
            array = np.repeat(_convert(np.array([value]), element), count)
    return array.reshape(buffer.shape)


def _random(generator: "np.random.Generator", element: ElementType, count: int) -> Array:
    dtype = dtype_of(element)
    if element.family is not Family.FLOAT:
        return generator.integers(0, _RANDOM_INTEGERS_BELOW, count, dtype)
    values = generator.random(count, np.float64 if element.bits == 64 else np.float32)
    # E8M0 is a scale: it has neither a sign nor a zero.
    array = (values / 2 + 0.25 if element.name == "f8e8m0" else values * 2 - 1).astype(dtype)
    # Rounding to a narrow type can reach 1; the bit pattern below is the next smaller value.
    array.view(f"u{dtype.itemsize}")[array == 1] -= 1
    return array


def _load(buffer: LoadedBuffer, target: str) -> tuple[Array, ElementType]:
    array = _read(buffer.path)
    if buffer.element is None:
        element = find_type(array.dtype.name)
        if element is None:
            raise UsageError(f"{buffer.path} holds {array.dtype}; name its type, as in bf16@{buffer.path}.")
        return array.astype(dtype_of(element)), element
    element = buffer.element.on(target)
    if array.dtype.itemsize == element.size():
        if array.dtype.kind == "V":
            return array.view(dtype_of(element)), element
        if array.dtype.kind in "iu" and not element.in_numpy:
            bits = array.view(np.uint8) if element.bits < 8 else array
            return (_unpack(bits, element) if element.bits < 8 else bits.view(dtype_of(element))), element
    if array.dtype.kind not in "biuf":
        raise UsageError(f"{buffer.path} holds {array.dtype}, which cannot be read as {element.name}.")
    if (
        element.family is not Family.FLOAT
        and array.dtype.kind in "iu"
        and array.dtype.itemsize == element.size()
    ):
        return array.view(dtype_of(element)), element
    return _convert(array, element, str(buffer.path)), element


def _read(path: Path) -> Array:
    try:
        with path.open("rb") as file:
            array: Array = np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise UsageError(f"{path} is unreadable ({error.strerror}).") from error
    except (ValueError, EOFError, SyntaxError) as error:
        raise UsageError(
            f"{path} is not a whole .npy array of numbers; bytes=@FILE takes raw data."
        ) from error
    return np.asarray(array, array.dtype.newbyteorder("<"), order="C")


def _convert(array: Array, element: ElementType, source: str = "") -> Array:
    """Floats are rounded; a value that the type cannot come near is refused."""
    with np.errstate(all="ignore"):
        converted = array.astype(dtype_of(element))
        if element.family is Family.FLOAT:
            lost = np.isfinite(array) & ~np.isfinite(converted)
        else:
            lost = converted != array
    if lost.any():
        where = f" in {source}" if source else ""
        raise UsageError(f"The value {array[lost].flat[0]}{where} does not fit in {element.name}.")
    return converted


def _pack(array: Array, element: ElementType) -> bytes:
    if element.bits >= 8:
        return array.tobytes()
    nibbles = np.pad(array.reshape(-1).view(np.uint8), (0, array.size % 2))
    return bytes((nibbles[::2] | nibbles[1::2] << 4).tobytes())


def _unpack(packed: Array, element: ElementType) -> Array:
    return np.stack([packed & 15, packed >> 4], axis=-1).reshape(-1).view(dtype_of(element))

"""The element types that buffers and scalars may have, and their spellings."""

from dataclasses import dataclass
from enum import Enum, auto

from cdna.target import TARGETS
from wavesan.errors import UsageError, suggestion


class Family(Enum):
    SIGNED = auto()
    UNSIGNED = auto()
    FLOAT = auto()


@dataclass(frozen=True)
class ElementType:
    name: str
    bits: int
    family: Family
    dtype: str  # its name in NumPy, or in ml_dtypes
    in_numpy: bool = True  # a .npy file can say that it holds this type

    def size(self, count: int = 1) -> int:
        """Bytes for `count` elements; fp4 packs two in a byte."""
        return -(-count * self.bits // 8)

    @property
    def limits(self) -> tuple[int, int]:
        """The least and greatest value of an integer type."""
        if self.family is Family.SIGNED:
            return -(1 << self.bits - 1), (1 << self.bits - 1) - 1
        return 0, (1 << self.bits) - 1

    def on(self, target: str) -> "ElementType":
        """What `fp8` and `bf8` mean on a GPU: gfx942 has the FNUZ formats, gfx950 the OCP ones."""
        if self.name not in _NATIVE_FP8:
            return self
        return TYPES[_NATIVE_FP8[self.name] + ("fnuz" if TARGETS[target].fnuz_fp8 else "")]


_WIDTHS = (8, 16, 32, 64)
_NATIVE_FP8 = {"fp8": "f8e4m3", "bf8": "f8e5m2"}
_ALL = (
    *(ElementType(f"i{bits}", bits, Family.SIGNED, f"int{bits}") for bits in _WIDTHS),
    *(ElementType(f"u{bits}", bits, Family.UNSIGNED, f"uint{bits}") for bits in _WIDTHS),
    *(ElementType(f"f{bits}", bits, Family.FLOAT, f"float{bits}") for bits in _WIDTHS[1:]),
    ElementType("bf16", 16, Family.FLOAT, "bfloat16", in_numpy=False),
    ElementType("f8e4m3", 8, Family.FLOAT, "float8_e4m3fn", in_numpy=False),
    ElementType("f8e5m2", 8, Family.FLOAT, "float8_e5m2", in_numpy=False),
    ElementType("f8e4m3fnuz", 8, Family.FLOAT, "float8_e4m3fnuz", in_numpy=False),
    ElementType("f8e5m2fnuz", 8, Family.FLOAT, "float8_e5m2fnuz", in_numpy=False),
    ElementType("f8e8m0", 8, Family.FLOAT, "float8_e8m0fnu", in_numpy=False),
    ElementType("f4e2m1", 4, Family.FLOAT, "float4_e2m1fn", in_numpy=False),
    ElementType("fp8", 8, Family.FLOAT, "float8_e4m3fn", in_numpy=False),
    ElementType("bf8", 8, Family.FLOAT, "float8_e5m2", in_numpy=False),
)
TYPES = {element.name: element for element in _ALL}

# Beside these, a type answers to its NumPy name, and to `fp` in place of `f` as in Triton.
_ALIASES = {
    "f8": "fp8",
    "f4": "f4e2m1",
    "e4m3": "f8e4m3",
    "e4m3fn": "f8e4m3",
    "f8e4m3fn": "f8e4m3",
    "e5m2": "f8e5m2",
    "e4m3fnuz": "f8e4m3fnuz",
    "e5m2fnuz": "f8e5m2fnuz",
    "e8m0": "f8e8m0",
    "e2m1": "f4e2m1",
    "f4e2m1fn": "f4e2m1",
    "half": "f16",
    "float": "f32",
    "double": "f64",
    "int": "i32",
    "uint": "u32",
    "bool": "u8",
}


def find_type(spelling: str) -> ElementType | None:
    word = spelling.lower()
    for element in _ALL:
        if word in (element.name, element.dtype):
            return element
    word = word.replace("_", "")
    if word.startswith("fp"):
        word = "f" + word[2:]
    return TYPES.get(_ALIASES.get(word, word))


def element_type(spelling: str) -> ElementType:
    element = find_type(spelling)
    if element is None:
        raise UsageError(f"there is no type {spelling!r}{suggestion(spelling, TYPES)}")
    return element

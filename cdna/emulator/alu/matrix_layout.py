"""The shapes of the matrix instructions, and where the elements of their operands lie in registers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from cdna.emulator.alu.form import OperandForm
from cdna.emulator.state import LANES

# What cbsz says of A, and blgp of B, in the f8f6f4 instructions.
_MIXED = ("fp8", "bf8", "fp6", "bf6", "fp4", "fp4", "fp4", "fp4")


@dataclass(frozen=True)
class MatrixShape:
    """D = A @ B + C for `blocks` independent products. D is `size` by `size`, and B is `depth` by `size`.

    Lane `group * width + block * size + i` holds part of row i of A, and part of column i of B.
    """

    size: int
    depth: int
    blocks: int
    a: str
    b: str
    sparse: bool = False  # A holds two of every four elements along a row, and src2 says which
    scaled: bool = False  # every 32 elements along the depth share a power of two

    @property
    def width(self) -> int:
        return self.size * self.blocks

    @property
    def groups(self) -> int:
        return LANES // self.width

    @property
    def mnemonic(self) -> str:
        family = "smfmac" if self.sparse else "mfma_scale" if self.scaled else "mfma"
        result = {"i8": "i32", "f64": "f64"}.get(self.a, "f32")
        blocks = f"_{self.blocks}b" if self.blocks > 1 else ""
        inputs = f"{self.a}_{self.b}" if self.a in ("fp8", "bf8") else self.a
        return f"v_{family}_{result}_{self.size}x{self.size}x{self.depth}{blocks}_{inputs}"

    def elements(self, form: OperandForm) -> tuple[str, str]:
        """The formats of A and B."""
        if self.a == "f8f6f4":
            return _MIXED[form.modifier("cbsz")], _MIXED[form.modifier("blgp")]
        return self.a, self.b

    def lanes_of_a(self, form: OperandForm) -> list[int]:
        """The lane that stands in for each lane. Of every 2 ** cbsz blocks, block abid serves them all."""
        shared = min(1 << form.modifier("cbsz"), self.blocks) - 1 if self.a != "f64" else 0
        mask, chosen = shared * self.size, (form.modifier("abid") & shared) * self.size
        return [lane & ~mask | chosen for lane in range(LANES)]

    def lanes_of_b(self, form: OperandForm) -> list[int]:
        """blgp repeats a half (1, 2) or a quarter (4 to 7) of the lanes, or rotates them by 16 (3)."""
        pattern = 0 if self.a in ("f64", "f8f6f4") else form.modifier("blgp")
        period, start = ((64, 0), (32, 0), (32, 32), (64, 16), (16, 0), (16, 16), (16, 32), (16, 48))[pattern]
        return [(lane % period + start) % LANES for lane in range(LANES)]

    def run_length(self, depth: int, bits: int) -> int:
        """How many elements that follow each other along the depth a lane holds before the next group's.

        Operands of eight registers are laid out as two of four.
        """
        held = depth // self.groups
        return held // 2 if held * bits == 256 else held


def shapes() -> Iterator[MatrixShape]:
    """Those of both targets; the decoder knows which target has which."""
    eight_bit = [(a, b) for a in ("fp8", "bf8") for b in ("fp8", "bf8")]
    for size in (16, 32):
        groups = LANES // size
        yield MatrixShape(size, groups, 1, "f32", "f32")
        yield MatrixShape(size, 2 * groups, 1, "xf32", "xf32")
        for scaled in (False, True):
            yield MatrixShape(size, 32 * groups, 1, "f8f6f4", "f8f6f4", scaled=scaled)
        for a, b in [("f16", "f16"), ("bf16", "bf16"), ("i8", "i8"), *eight_bit]:
            for registers in (2, 4):
                depth = groups * registers * (2 if "16" in a else 4)
                yield MatrixShape(size, depth, 1, a, b)
                yield MatrixShape(size, 2 * depth, 1, a, b, sparse=True)
    for size in (4, 16, 32):
        yield MatrixShape(size, 1, LANES // size, "f32", "f32")
        for element in ("f16", "bf16", "i8"):
            yield MatrixShape(size, 4, LANES // size, element, element)
    yield MatrixShape(16, 4, 1, "f64", "f64")
    yield MatrixShape(4, 4, 4, "f64", "f64")

"""How long the matrix core holds its registers: the wait states after an MFMA, by its passes."""

import re
from dataclasses import dataclass
from functools import cache

from cdna.isa.instruction import Instruction, Unit
from cdna.target import TARGETS, Target

_XDL, _SGEMM, _DGEMM = "xdl", "sgemm", "dgemm"


@dataclass(frozen=True)
class Timing:
    """Wait states from an MFMA to each use of its result, and to an overwrite of its accumulator input."""

    passes: int
    read: int  # by a VALU instruction, or by an MFMA as A or B
    memory_read: int
    write: int
    xdl_accumulates: int  # an XDL MFMA takes overlapping, but not the same, registers as C
    other_accumulates: int
    input_write: int = 0

    @property
    def longest(self) -> int:
        return max(self.read, self.memory_read)


_PASSES = (  # the first match counts
    (r"f64_4x4", 4),
    (r"_4x4x", 2),
    (r"_16x16x(\d_4b|4_f)", 8),
    (r"_16x16x", 4),
    (r"_32x32x(\d_2b|2_f32)", 16),
    (r"_32x32x", 8),
)


def _timing_of_kind(target: Target, kind: str, passes: int) -> Timing:
    if kind == _SGEMM:
        return Timing(passes, passes + 2, passes + 2, passes + 2, 0, passes)
    if kind == _DGEMM:
        large = target.f64_mfma_passes
        return Timing(4, 6, 9, 6, 0, 4) if passes == 4 else Timing(large, large + 3, 18, 11, 0, large + 1)
    other = passes + 1 + target.xdl_extra_wait * (passes > 2)
    xdl = passes + 1 + target.xdl_extra_wait
    return Timing(passes, other + 2, other + 2, other + 2, xdl, other, input_write=passes - 1)


LONGEST = max(_timing_of_kind(target, _XDL, 16).longest for target in TARGETS.values())


def _kind(mnemonic: str) -> str:
    return _DGEMM if mnemonic.endswith("_f64") else _SGEMM if mnemonic.endswith("_f32") else _XDL


@cache
def _timing(target: Target, mnemonic: str, eight_bit: bool) -> Timing:
    passes = next(passes for pattern, passes in _PASSES if re.search(pattern, mnemonic))
    doubled = eight_bit and mnemonic.endswith("f8f6f4")
    return _timing_of_kind(target, _kind(mnemonic), 2 * passes if doubled else passes)


def timing_of(mfma: Instruction) -> Timing:
    eight_bit = mfma.modifier("cbsz") < 2 or mfma.modifier("blgp") < 2
    return _timing(mfma.target, mfma.mnemonic, eight_bit)


def accumulator(mfma: Instruction) -> int:
    """The registers of C. A sparse MFMA accumulates in place."""
    return mfma["vdst" if mfma.mnemonic.startswith("v_smfmac") else "src2"].mask


def factors(mfma: Instruction) -> int:
    """The registers of all its other sources: A, B, scales and the sparse index."""
    skipped = ("vdst",) if mfma.mnemonic.startswith("v_smfmac") else ("vdst", "src2")
    found = 0
    for operand in mfma.operands:
        found |= 0 if operand.role in skipped else operand.mask
    return found


def before_read(mfma: Instruction, reader: Instruction) -> int:
    timing = timing_of(mfma)
    return timing.read if reader.unit is Unit.VALU else timing.memory_read


def before_accumulating(first: Instruction, second: Instruction) -> int:
    """A chain on the very same registers is forwarded, except from the shortest MFMAs."""
    timing = timing_of(first)
    if first.writes != accumulator(second):
        return timing.xdl_accumulates if _kind(second.mnemonic) == _XDL else timing.other_accumulates
    if first.mnemonic == second.mnemonic == "v_mfma_f64_4x4x4_4b_f64":
        return 4
    return 2 if timing.passes == 2 else 0

"""Dot products, sums of absolute differences and averages, over the parts of a register."""

from collections.abc import Sequence
from functools import partial

from cdna.emulator.alu import bits
from cdna.emulator.alu.form import OperandForm
from cdna.emulator.alu.lanewise import Lanewise
from cdna.emulator.alu.operands import Denormals
from cdna.native import Vector, f32, f64, i64, maximum, minimum, select

_Parts = Sequence[Vector]


def _dot(a: _Parts, b: _Parts, total: Vector) -> Vector:
    return sum((x * y for x, y in zip(a, b, strict=True)), total)


def _float_dot(a: _Parts, b: _Parts, total: Vector) -> Vector:
    return f32(_dot([f64(x) for x in a], [f64(y) for y in b], f64(total)))


def _distance(a: Vector, b: Vector) -> Vector:
    return maximum(a, b) - minimum(a, b)


def _sad(a: _Parts, b: _Parts, total: Vector) -> Vector:
    return sum(map(_distance, a, b), total)


def _masked_sad(a: _Parts, b: _Parts, total: Vector) -> Vector:
    """A zero in the reference leaves its byte out."""
    return sum((select(y == 0, 0, _distance(x, y)) for x, y in zip(a, b, strict=True)), total)


def _sliding(
    masked: bool, width: int, form: OperandForm, a: _Parts, b: _Parts, totals: _Parts
) -> list[Vector]:
    """One sum for each of four offsets of the reference `b` along `a`."""
    sad = _masked_sad if masked else _sad
    sums = [sad(a[start : start + 4], b, i64(total)) for start, total in enumerate(totals)]
    return [bits.clip(total, 0, 2**width - 1) if form.modifier("clamp") else total for total in sums]


def _average(a: _Parts, b: _Parts, round_up: _Parts) -> list[Vector]:
    return [(x + y + (up & 1)) >> 1 for x, y, up in zip(a, b, round_up, strict=True)]


def _dots(count: int, element: str) -> dict[str, Lanewise]:
    """The VOP3P form, and the `c` form that adds to its destination."""
    parts = f"{element}x{count} {element}x{count}"
    if "f" in element:
        total, semantics = (
            "f32",
            partial(Lanewise, compute=_float_dot, rounds=False, denormals=Denormals.KEEP),
        )
    else:
        total, semantics = f"{element[0]}32", partial(Lanewise, compute=_dot, saturates=True)
    return {
        f"v_dot{count}_{total}_{element}": semantics(f"{parts} {total} -> {total}"),
        f"v_dot{count}c_{total}_{element}": semantics(f"{parts} old -> {total}"),
    }


_SHAPES = (2, "f16"), (2, "bf16"), (2, "i16"), (2, "u16"), (4, "i8"), (4, "u8"), (8, "i4"), (8, "u4")

SEMANTICS: dict[str, Lanewise] = {
    **{key: semantics for shape in _SHAPES for key, semantics in _dots(*shape).items()},
    "v_sad_u8": Lanewise("u8x4 u8x4 u32 -> u32", _sad, saturates=True),
    "v_sad_hi_u8": Lanewise(
        "u8x4 u8x4 u32 -> u32", lambda a, b, c: (_sad(a, b, 0) << 16) + c, saturates=True
    ),
    "v_sad_u16": Lanewise("u16x2 u16x2 u32 -> u32", _sad, saturates=True),
    "v_sad_u32": Lanewise("u32 u32 u32 -> u32", lambda a, b, c: _distance(a, b) + c, saturates=True),
    "v_msad_u8": Lanewise("u8x4 u8x4 u32 -> u32", _masked_sad, saturates=True),
    "v_qsad_pk_u16_u8": Lanewise("form u8x8 u8x4 u16x4 -> u16x4", partial(_sliding, False, 16)),
    "v_mqsad_pk_u16_u8": Lanewise("form u8x8 u8x4 u16x4 -> u16x4", partial(_sliding, True, 16)),
    "v_mqsad_u32_u8": Lanewise("form u8x8 u8x4 u32x4 -> u32x4", partial(_sliding, True, 32)),
    "v_lerp_u8": Lanewise("u8x4 u8x4 u8x4 -> u8x4", _average),
}

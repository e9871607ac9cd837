"""Packed math, which does one operation on both halves of its operands, and mixed-precision FMA."""

from dataclasses import replace
from functools import partial
from typing import Any

from cdna.emulator.alu import floating, integer
from cdna.emulator.alu.lanewise import Lanewise, move
from cdna.native import fma


def _on_both_halves(single: Lanewise) -> Lanewise:
    def compute(*inputs: Any) -> tuple[Any, ...]:
        return tuple(
            single.compute(*(each[half] if isinstance(each, tuple) else each for each in inputs))
            for half in (0, 1)
        )

    names = [f"{name}x2" if name[-1].isdigit() else name for name in single.signature.split()]
    return replace(single, signature=" ".join(names), compute=compute)


_INTEGER = (
    *(f"{name}_{kind}" for name in ("add", "sub", "mad", "min", "max") for kind in ("i16", "u16")),
    *("mul_lo_u16", "lshlrev_b16", "lshrrev_b16", "ashrrev_i16"),
)
_FLOATING = (
    "add_f16",
    "mul_f16",
    "fma_f16",
    "fmac_f16",
    "min_f16",
    "max_f16",
    "add_f32",
    "mul_f32",
    "fma_f32",
)

SEMANTICS: dict[str, Lanewise] = {
    **{f"v_pk_{name}": _on_both_halves(integer.SEMANTICS[f"v_{name}"]) for name in _INTEGER},
    **{f"v_pk_{name}": _on_both_halves(floating.SEMANTICS[f"v_{name}"]) for name in _FLOATING},
    **{
        f"v_pk_{name}3_f16": _on_both_halves(
            Lanewise("f16 f16 f16 -> f16", partial(floating.propagating, extreme), rounds=False)
        )
        for name, extreme in (("minimum", floating.smallest), ("maximum", floating.largest))
    },
    # op_sel alone picks a half of each source.
    "v_pk_mov_b32": move("u32x2 u32x2 -> u32x2", lambda a, b: (a[0], b[0])),
    "v_fma_mix_f32": Lanewise("mix mix mix -> f32", fma),
    "v_fma_mixlo_f16": Lanewise("mix mix mix -> f16", fma, keeps_rest=True),
    "v_fma_mixhi_f16": Lanewise("mix mix mix -> f16", fma, upper_half=True),
}

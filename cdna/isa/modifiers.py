"""Modifiers: their legal values, their defaults, and how LLVM spells them, in both directions."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from cdna.isa.forms import Form
from cdna.isa.instruction import Encoding
from cdna.isa.memory import FLAT_OFFSETS
from cdna.isa.symbolic import FORMAT_DEFAULT, format_text, format_value, integer, swizzle_text, swizzle_value

_SELECTS = ("BYTE_0", "BYTE_1", "BYTE_2", "BYTE_3", "WORD_0", "WORD_1", "DWORD")
_NAMED = {
    "dst_sel": _SELECTS,
    "src0_sel": _SELECTS,
    "src1_sel": _SELECTS,
    "dst_unused": ("UNUSED_PAD", "UNUSED_SEXT", "UNUSED_PRESERVE"),
}
_OUTPUT_SCALES = ("", "mul:2", "mul:4", "div:2")
_FLAGS = ("clamp", "gds", "sc0", "sc1", "nt", "glc", "offen", "idxen", "lds")
_LISTS = ("op_sel", "op_sel_hi", "neg_lo", "neg_hi")
_NEW_BROADCASTS = range(0x150, 0x160)
_DPP_CONTROLS = {
    **{code: f"quad_perm:[{code & 3},{code >> 2 & 3},{code >> 4 & 3},{code >> 6}]" for code in range(256)},
    **{0x100 + count: f"row_shl:{count}" for count in range(1, 16)},
    **{0x110 + count: f"row_shr:{count}" for count in range(1, 16)},
    **{0x120 + count: f"row_ror:{count}" for count in range(1, 16)},
    0x130: "wave_shl:1",
    0x134: "wave_rol:1",
    0x138: "wave_shr:1",
    0x13C: "wave_ror:1",
    0x140: "row_mirror",
    0x141: "row_half_mirror",
    0x142: "row_bcast:15",
    0x143: "row_bcast:31",
    **{code: f"row_newbcast:{code & 15}" for code in _NEW_BROADCASTS},
}
_SPELLINGS = {text: ("dpp_ctrl", code) for code, text in _DPP_CONTROLS.items()}
_SPELLINGS |= {text: ("omod", code) for code, text in enumerate(_OUTPUT_SCALES)}
_SPELLINGS |= {"mul:1": ("omod", 0), "div:1": ("omod", 0), "bound_ctrl:0": ("bound_ctrl", 1)}


def offset_is_signed(form: Form) -> bool:
    encoding = form.shape.layout.encoding
    return encoding in (Encoding.GLOBAL, Encoding.SCRATCH, Encoding.SMEM)


def offset_is_usable(form: Form, offset: int) -> bool:
    """A scalar buffer access cannot go backwards."""
    if form.shape.layout.encoding is Encoding.FLAT:
        return offset < FLAT_OFFSETS
    return offset >= 0 or "_buffer" not in form.mnemonic


def is_legal(form: Form, values: Mapping[str, int]) -> bool:
    if "dpp_ctrl" in values:
        wide = any(slot.dwords > 1 and "v" in slot.kinds for slot in form.shape.slots)
        return values["dpp_ctrl"] in (_NEW_BROADCASTS if wide else _DPP_CONTROLS)
    return all(values[name] < len(names) for name, names in _NAMED.items() if name in values)


def default(form: Form, name: str) -> int:
    """The value of a modifier that the text leaves out."""
    if name == "op_sel_hi":
        packed = form.shape.layout.encoding is Encoding.VOP3P
        return (1 << _sources(form)) - 1 if packed and not form.mnemonic.startswith("v_fma_mix") else 0
    if name in ("row_mask", "bank_mask"):
        return 15
    if name in _NAMED:
        return len(_NAMED[name]) - 1
    return FORMAT_DEFAULT if name == "format" else 0


def _sources(form: Form) -> int:
    return sum(slot.role.startswith("src") for slot in form.shape.slots)


def list_bits(form: Form, name: str) -> list[int]:
    """Which bit of the modifier each entry of its list in the text stands for."""
    bits = list(range(_sources(form)))
    if form.shape.layout.encoding is not Encoding.VOP3:
        return bits
    # These pick one of four bytes with two bits, the first of them that of a source that they lack.
    if re.fullmatch(r"v_cvt_sr_(fp8|bf8)_f32|v_cvt_scalef32_pk_fp4_b?f16", form.mnemonic):
        return [0, 1, 2, 3]
    return [*bits, 3]


def spell(form: Form, values: Mapping[str, int]) -> Iterator[str]:
    for name, value in values.items():
        if name == "dpp_ctrl":
            yield _DPP_CONTROLS[value]
        elif name in ("row_mask", "bank_mask"):
            yield f"{name}:{value:#x}"
        elif name in _NAMED:
            yield f"{name}:{_NAMED[name][value]}"
        elif value != default(form, name) or (name == "op_sel_hi" and form.mnemonic.startswith("v_mfma")):
            yield _spell_unusual(form, name, value)


def _spell_unusual(form: Form, name: str, value: int) -> str:
    if name in _FLAGS:
        return name
    if name in _LISTS:
        return f"{name}:[{','.join(str(value >> bit & 1) for bit in list_bits(form, name))}]"
    if name == "blgp" and "_f64_" in form.mnemonic:
        return f"neg:[{value & 1},{value >> 1 & 1},{value >> 2}]"
    if name == "omod":
        return _OUTPUT_SCALES[value]
    if name == "format":
        return f"format:{format_text(value)}"
    if form.mnemonic == "ds_swizzle_b32" and name == "offset":
        return f"offset:{swizzle_text(value)}"
    return f"{name}:{value:#x}" if name == "bitop3" and value > 10 else f"{name}:{value}"


def parse(form: Form, text: str) -> tuple[str, int]:
    """One modifier of the text, as a name and a value. Raises ValueError if it is none."""
    if text in _SPELLINGS:
        return _SPELLINGS[text]
    name, colon, value = text.partition(":")
    if not colon:
        return name, 1
    if name in _NAMED:
        return name, _NAMED[name].index(value)
    if name == "format":
        return name, format_value(value)
    if value.startswith("swizzle("):
        return name, swizzle_value(value)
    if value.startswith("[") and name in (*_LISTS, "neg"):
        entries = [("0", "1").index(entry) for entry in value.strip("[]").split(",")]
        bits = list_bits(form, name)
        if any(entries[len(bits) :]) and name != "op_sel_hi":
            raise ValueError(text)
        total = sum(entry << bit for entry, bit in zip(entries, bits, strict=False))
        return "blgp" if name == "neg" else name, total
    return name, integer(value)

"""Where the fields of each encoding lie. Which of them an opcode uses is in the generated table."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from cdna.isa.instruction import Encoding, Extension


def ones(low: int, width: int = 1) -> int:
    return ((1 << width) - 1) << low


@dataclass(frozen=True)
class Field:
    """The bits of one operand. They give a *code*: 0-255 scalar or constant, 256+ VGPR, 512+ AGPR."""

    low: int
    width: int
    base: int = 0  # added to the bits: 256 where only a vector register fits
    scale: int = 1  # SGPR pairs and quads are stored without their low bits
    # The rest are single-bit masks, 0 where the encoding has no such bit.
    accumulator: int = 0  # set: the vector register is an AGPR
    scalar: int = 0  # set: `base` is not added (SDWA)
    neg: int = 0
    abs: int = 0
    sext: int = 0

    @property
    def bits(self) -> int:
        """Without those of neg, abs and sext, which only some opcodes take."""
        return ones(self.low, self.width) | self.accumulator | self.scalar

    def holding(self, file: str) -> Field:
        """A few opcodes put an SGPR ("s") or an AGPR ("a") where the others have a VGPR."""
        if file == "s" and self.base:
            return replace(self, base=0)
        if file == "a" and not self.accumulator:
            return replace(self, base=self.base + 256)
        return self

    def code(self, word: int) -> int:
        code = (word >> self.low & ones(0, self.width)) * self.scale
        if not word & self.scalar:
            code += self.base
        return code + 256 if code >= 256 and word & self.accumulator else code

    def encode(self, code: int) -> int | None:
        """The bits that give `code`, or None if there are none."""
        flags, value = 0, code
        if code >= 512 and self.accumulator:
            flags, value = self.accumulator, code - 256
        if code < 256 and self.scalar:
            flags = self.scalar
        else:
            value -= self.base
        word = flags | (value // self.scale & ones(0, self.width)) << self.low
        return word if self.code(word) == code else None


Bits = tuple[int, ...]  # the positions of a modifier's bits, lowest first


def gather(word: int, bits: Bits) -> int:
    return sum((word >> position & 1) << index for index, position in enumerate(bits))


def scatter(value: int, bits: Bits) -> int:
    return sum((value >> index & 1) << position for index, position in enumerate(bits))


def _run(low: int, width: int = 1) -> Bits:
    return tuple(range(low, low + width))


@dataclass(frozen=True, eq=False)
class EncodingLayout:
    """An encoding, or one variant of it where some bits change which operands there are."""

    name: str
    encoding: Encoding
    size: int  # without a literal
    mask: int  # `word & mask == value` selects the layout; the first that matches wins
    value: int
    opcode: Field
    fields: dict[str, Field]  # by role
    modifiers: dict[str, Bits]  # in the order that LLVM prints them
    extension: Extension = Extension.NONE

    def variant(self, suffix: str, mask: int, value: int, **fields: Field | None) -> EncodingLayout:
        """The layout where some more bits are known. A field given as None is left out."""
        kept = {role: field for role, field in (self.fields | fields).items() if field is not None}
        name = f"{self.name}.{suffix}"
        return replace(self, name=name, mask=self.mask | mask, value=self.value | value, fields=kept)


def _layout(
    encoding: Encoding, size: int, prefix: str, opcode: Field, fields: dict[str, Field], **modifiers: Bits
) -> EncodingLayout:
    low = 32 - len(prefix)
    mask, value = ones(low, len(prefix)), int(prefix, 2) << low
    return EncodingLayout(encoding.value, encoding, size, mask, value, opcode, fields, modifiers)


def _vector(low: int, accumulator: int = 0) -> Field:
    return Field(low, 8, base=256, accumulator=accumulator)


def _scalar_layouts() -> Iterator[EncodingLayout]:
    src0, src1, sdst = Field(0, 8), Field(8, 8), Field(16, 7)
    yield _layout(Encoding.SOP1, 4, "101111101", Field(8, 8), {"sdst": sdst, "src0": src0})
    yield _layout(Encoding.SOPC, 4, "101111110", Field(16, 7), {"src0": src0, "src1": src1})
    yield _layout(Encoding.SOPP, 4, "101111111", Field(16, 7), {"simm16": Field(0, 16)})
    yield _layout(Encoding.SOPK, 4, "1011", Field(23, 5), {"sdst": sdst, "simm16": Field(0, 16)})
    yield _layout(Encoding.SOP2, 4, "10", Field(23, 7), {"sdst": sdst, "src0": src0, "src1": src1})
    fields = {"sdata": Field(6, 7), "saddr": Field(0, 6, scale=2)}
    memory = _layout(Encoding.SMEM, 8, "110000", Field(18, 8), fields, offset=_run(32, 21), glc=_run(16))
    immediate, second = 1 << 17, 1 << 14
    either = immediate | second
    yield memory.variant("both", either, either, soffset=Field(57, 7))
    yield memory.variant("immediate", either, immediate)
    by_register = replace(memory, modifiers={"glc": _run(16)})
    yield by_register.variant("register", either, 0, soffset=Field(32, 7))
    yield by_register.variant("second", either, second, soffset=Field(57, 7))


def _extended(short: EncodingLayout) -> Iterator[EncodingLayout]:
    """With 0xFA or 0xF9 for its first source, a short vector instruction has a DPP or an SDWA word."""
    src1 = short.fields.get("src1")
    dpp = short.variant(
        "dpp",
        0x1FF,
        0xFA,
        src0=Field(32, 8, base=256, neg=1 << 52, abs=1 << 53),
        src1=src1 and replace(src1, neg=1 << 54, abs=1 << 55),
    )
    controls = {"dpp_ctrl": _run(40, 9), "row_mask": _run(60, 4), "bank_mask": _run(56, 4)}
    yield replace(dpp, size=8, extension=Extension.DPP, modifiers=controls | {"bound_ctrl": _run(51)})

    sdwa = short.variant(
        "sdwa",
        0x1FF,
        0xF9,
        src0=Field(32, 8, base=256, scalar=1 << 55, sext=1 << 51, neg=1 << 52, abs=1 << 53),
        src1=src1 and replace(src1, scalar=1 << 63, sext=1 << 59, neg=1 << 60, abs=1 << 61),
    )
    selects = {"src0_sel": _run(48, 3), "src1_sel": _run(56, 3)}
    sdwa = replace(sdwa, size=8, extension=Extension.SDWA, modifiers=selects)
    if short.encoding is Encoding.VOPC:
        yield sdwa.variant("vcc", 1 << 47, 0)
        yield sdwa.variant("sgpr", 1 << 47, 1 << 47, sdst=Field(40, 7))
    else:
        result = {"clamp": _run(45), "omod": _run(46, 2), "dst_sel": _run(40, 3), "dst_unused": _run(43, 2)}
        yield replace(sdwa, modifiers=result | selects)


def _matrix(shift: int) -> tuple[dict[str, Field], dict[str, Bits]]:
    result = 1 << shift + 15
    fields = {
        "vdst": _vector(shift, result),
        "src0": Field(shift + 32, 9, accumulator=1 << shift + 59),
        "src1": Field(shift + 41, 9, accumulator=1 << shift + 60),
        "src2": Field(shift + 50, 9, accumulator=result),
    }
    return fields, {"cbsz": _run(shift + 8, 3), "abid": _run(shift + 11, 4), "blgp": _run(shift + 61, 3)}


def _by_format(layout: EncodingLayout) -> Iterator[EncodingLayout]:
    """In the f8f6f4 instructions cbsz and blgp give the formats of A and B, and so their widths."""
    cbsz, blgp = layout.modifiers["cbsz"], layout.modifiers["blgp"]
    for a, b in product(range(5), repeat=2):
        yield layout.variant(
            f"{a}{b}", scatter(7, cbsz) | scatter(7, blgp), scatter(a, cbsz) | scatter(b, blgp)
        )


def _vector_layouts() -> Iterator[EncodingLayout]:
    src0, src1, vdst = Field(0, 9), _vector(9), _vector(17)
    for short in (
        _layout(Encoding.VOP1, 4, "0111111", Field(9, 8), {"vdst": vdst, "src0": src0}),
        _layout(Encoding.VOPC, 4, "0111110", Field(17, 8), {"src0": src0, "src1": src1}),
        _layout(Encoding.VOP2, 4, "0", Field(25, 6), {"vdst": vdst, "src0": src0, "src1": src1}),
    ):
        yield from _extended(short)
        yield short

    sources = {f"src{n}": Field(32 + 9 * n, 9, neg=1 << 61 + n, abs=1 << 8 + n) for n in range(3)}
    fields = {"vdst": _vector(0)} | sources
    selects = {"op_sel": _run(11, 3), "op_sel_hi": (59, 60, 14)}
    negations = {"neg_lo": _run(61, 3), "neg_hi": _run(8, 3)}
    packed = _layout(
        Encoding.VOP3P, 8, "110100111", Field(16, 7), fields, **selects, **negations, clamp=(15,)
    )
    yield packed

    matrix_fields, controls = _matrix(0)
    matrix = _layout(Encoding.MFMA, 8, "110100111", Field(16, 7), matrix_fields, **controls)
    yield matrix
    yield matrix.variant("sparse", 0, 0, src2=Field(50, 9))
    yield from _by_format(matrix)
    # A scaled MFMA is a v_mfma_ld_scale_b32 and an MFMA, which the hardware takes as one instruction.
    matrix_fields, controls = _matrix(64)
    yield from _by_format(
        EncodingLayout(
            "MFMA.scale",
            Encoding.MFMA,
            16,
            mask=0xFFFF0000 | packed.mask << 64,
            value=packed.value | 0x2C << 16 | packed.value << 64,
            opcode=Field(80, 7),
            fields=matrix_fields | {"scale0": Field(32, 9), "scale1": Field(41, 9)},
            modifiers={"op_sel": _run(11, 2), "op_sel_hi": (59, 60)} | controls,
        )
    )

    result = {"op_sel": _run(11, 4), "clamp": _run(15), "omod": _run(59, 2)}
    long = _layout(Encoding.VOP3, 8, "110100", Field(16, 10), fields, **result)
    yield long
    yield long.variant("carry", 0, 0, sdst=Field(8, 7))
    yield replace(long.variant("permlane", 0, 0), modifiers={"bound_ctrl": (12,), "fi": (11,)})
    truth_table = {"bitop3": (61, 62, 63, 8, 9, 10, 59, 60), "op_sel": _run(11, 4)}
    yield replace(long.variant("bitop", 0, 0), modifiers=truth_table)


def _memory_layouts() -> Iterator[EncodingLayout]:
    fields = {"vdst": _vector(56, 1 << 25), "vaddr": _vector(32)}
    fields |= {"vdata": _vector(40, 1 << 25), "vdata1": _vector(48, 1 << 25)}
    lds = _layout(Encoding.DS, 8, "110110", Field(17, 8), fields, offset=_run(0, 16), gds=_run(16))
    yield lds
    two_offsets = {"offset0": _run(0, 8), "offset1": _run(8, 8), "gds": _run(16)}
    yield replace(lds.variant("two", 0, 0), modifiers=two_offsets)

    fields = {"vdst": _vector(56, 1 << 55), "vaddr": _vector(32), "vdata": _vector(40, 1 << 55)}
    policy = {"sc0": _run(16), "nt": _run(17), "sc1": _run(25)}
    saddr, enables_vaddr = Field(48, 7), 1 << 13
    for segment, encoding in enumerate((Encoding.FLAT, Encoding.SCRATCH, Encoding.GLOBAL)):
        flat = _layout(encoding, 8, "110111", Field(18, 7), fields, offset=_run(0, 13), **policy)
        flat = replace(flat, mask=flat.mask | ones(14, 2), value=flat.value | segment << 14)
        variants = [flat]
        if encoding is not Encoding.FLAT:
            variants = [flat.variant("off", saddr.bits, saddr.bits), flat.variant("base", 0, 0, saddr=saddr)]
        if encoding is Encoding.SCRATCH:
            lanes = [each.variant("lanes", enables_vaddr, enables_vaddr) for each in variants]
            variants = lanes + [each.variant("wave", enables_vaddr, 0, vaddr=None) for each in variants]
        for each in variants:
            yield each.variant("returns", 1 << 16, 1 << 16)
            yield each

    fields = {"vdata": _vector(40, 1 << 55), "vaddr": _vector(32)}
    fields |= {"srsrc": Field(48, 5, scale=4), "soffset": Field(56, 8)}
    shared = {"idxen": _run(13), "offen": _run(12), "offset": _run(0, 12), "sc0": _run(14)}
    untyped = _layout(
        Encoding.MUBUF, 8, "111000", Field(18, 7), fields, **shared, nt=(17,), sc1=(15,), lds=(16,)
    )
    typed = _layout(
        Encoding.MTBUF, 8, "111010", Field(15, 4), fields, format=_run(19, 7), **shared, nt=(54,), sc1=(53,)
    )
    to_lds = untyped.variant("lds", 1 << 16, 1 << 16, vdata=None)
    for buffer in (to_lds, replace(untyped, mask=untyped.mask | 1 << 16), typed):
        yield buffer.variant("off", ones(12, 2), 0, vaddr=None)
        for enabled, name in enumerate(("offen", "idxen", "both"), start=1):
            yield buffer.variant(name, ones(12, 2), enabled << 12)


LAYOUTS = {layout.name: layout for layout in (*_scalar_layouts(), *_vector_layouts(), *_memory_layouts())}

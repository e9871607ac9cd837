"""Which opcodes of the tables have no meaning."""

import pytest

from cdna.emulator import alu
from cdna.emulator.semantics import semantics_of
from cdna.isa import GFX950, TARGETS, Encoding, Unit, assemble, decode
from cdna.isa.forms import table_of
from tests.cdna.emulator.alu import footprint

LACKING = {
    "s_cbranch_g_fork",  # a branch stack that compilers do not use
    "s_cbranch_i_fork",
    "s_cbranch_join",
    "s_rfe_b64",  # the return from a trap handler
    "s_rfe_restore_b64",
    "v_mfma_ld_scale_b32",  # means something only as the first half of v_mfma_scale
    "v_screen_partition_4se_b32",  # for graphics
}


def example(target, form):
    """An instruction of a form, with the first operands that it accepts."""
    word = form.template
    for slot in form.shape.slots:
        codes = (code << slot.field.low for code in range(1 << slot.field.width))
        word |= next((bits for bits in codes if slot.operand(word | bits)), 0)
    return decode(target, word.to_bytes(16, "little"))


@pytest.mark.parametrize("target", TARGETS.values(), ids=str)
def test_only_what_no_compute_kernel_uses_is_lacking(target):
    table = table_of(target)
    every = [
        example(target, form)
        for name in table.mnemonics
        if name[:2] in ("s_", "v_")
        for form in table.named(name)
    ]
    assert all(instruction.valid for instruction in every)
    arithmetic = [
        each for each in every if each.unit in (Unit.SALU, Unit.VALU) and each.encoding is not Encoding.SOPP
    ]
    assert {each.mnemonic for each in arithmetic if semantics_of(each) is None} == LACKING & set(
        table.mnemonics
    )


def test_a_sample_of_forms_touches_only_the_registers_that_the_decoder_names():
    assert footprint.violations(footprint.random_instructions(GFX950, seed=1, every=40)) == []


def test_registers_constants_and_encodings_make_no_new_variant():
    lines = ["v_add_f32 v0, s1, v2", "v_add_f32_e64 v9, 1.0, v7", "v_add_f32 v3, 0x12345678, v3"]
    assert len({alu.bind(assemble(GFX950, line)).variant for line in lines}) == 1

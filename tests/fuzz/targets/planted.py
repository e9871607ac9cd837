"""Bugs to plant in the patcher. No seed shows any, and each breaks another promise."""

from dataclasses import replace

from cdna.flow import Program
from patcher import rewrite, validate


def crashes_on_a_rare_instruction(plant):
    write = rewrite.image.write_image

    def buggy(code, additions, manifest):
        graphs = (Program(code).graph(image.kernel) for image in additions.kernels)
        if any(each.mnemonic == "s_trap" for graph in graphs for _, each in graph):
            raise IndexError("planted")
        return write(code, additions, manifest)

    plant(rewrite.image, "write_image", buggy)
    return "aborted", "IndexError"


def loses_a_descriptor_field(plant):
    write = rewrite.image.write_image

    def buggy(code, additions, manifest):
        modes = dict.fromkeys(
            ("float_round_mode_32", "float_round_mode_16_64", "fp16_overflow", "tg_split"), 0
        )
        kernels = [replace(each, descriptor=replace(each.descriptor, **modes)) for each in additions.kernels]
        return write(code, replace(additions, kernels=kernels), manifest)

    plant(rewrite.image, "write_image", buggy)
    return "invalid", "descriptor"


def changes_a_constant_behind_a_blind_validator(plant):
    """Only running the code can find this one."""
    write = rewrite.image.write_image
    constant = (0x12345).to_bytes(4, "little")

    def buggy(code, additions, manifest):
        text = [part.replace(constant, (0x12346).to_bytes(4, "little")) for part in additions.text]
        return write(code, replace(additions, text=text), manifest)

    plant(rewrite.image, "write_image", buggy)
    plant(validate, "validate", lambda *arguments, **keywords: [])
    return "wrong", "memory"


BUGS = [crashes_on_a_rare_instruction, loses_a_descriptor_field, changes_a_constant_behind_a_blind_validator]

"""Maps the registers of cdna.isa to their places in a wave."""

from typing import NamedTuple

from cdna.codeobject import Descriptor
from cdna.emulator import state
from cdna.emulator.core.layout import FIRST_SCALAR
from cdna.isa import registers as names

_SPECIAL_SGPRS = 6  # a descriptor counts VCC, XNACK_MASK and FLAT_SCRATCH


class RegisterFile(NamedTuple):
    """What a kernel descriptor allocates."""

    accum_offset: int
    rows: int
    sgprs: int

    @classmethod
    def of(cls, descriptor: Descriptor) -> "RegisterFile":
        return cls(descriptor.accum_offset, descriptor.vector_registers, descriptor.sgprs - _SPECIAL_SGPRS)

    def place(self, number: int) -> int:
        """A register of cdna.isa's numbering, as an index into a wave's scalars or its rows."""
        if number >= names.AGPR0:
            return number - names.AGPR0 + self.accum_offset
        return number - names.VGPR0 if number >= names.VGPR0 else number

    def members(self, mask: int) -> int:
        """A set of cdna.isa's registers, as the bits of a RegisterSet."""
        rows = (mask & names.ALL_VGPRS) >> names.VGPR0 | mask >> names.AGPR0 << self.accum_offset
        scalars = mask & names.ALL_SCALARS | (mask >> names.SCC & 1) << state.SCC
        return rows & (1 << FIRST_SCALAR) - 1 | scalars << FIRST_SCALAR

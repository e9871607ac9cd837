"""The validator's checks, and the problems that they report."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum


class ValidationCheck(StrEnum):
    STRUCTURE = "structure"  # the ELF file is sound, and a second reader agrees
    MANIFEST = "manifest"  # it belongs to these two files, and its map is possible
    UNTOUCHED = "untouched"  # data, old code, other kernels, symbols and relocations are as they were
    DESCRIPTOR = "descriptor"  # it enters the copy, and changes nothing that the kernel depends on
    METADATA = "metadata"  # it agrees with the descriptor
    REGISTERS = "registers"  # inserted code stays within the descriptor's registers
    OCCUPANCY = "occupancy"  # the largest workgroup still fits a compute unit
    SCRATCH = "scratch"  # the spill area exists, is apart from the kernel's own, and is kept to
    INSTRUCTIONS = "instructions"  # the original instructions are all there, in order
    BRANCHES = "branches"  # branches, jumps and calls lead to the copies of their targets
    ADDRESSES = "addresses"  # s_getpc_b64 and relocated literals give what they gave
    COMPLETION = "completion"  # no access completes later than it did
    PROBE = "probe"  # inserted code decodes, ends, waits for its loads and leaves LDS alone
    CLOBBER = "clobber"  # it leaves every live register as it found it
    IN_FLIGHT = "in-flight"  # it writes no register that a load has yet to fill
    PROLOGUE = "prologue"  # the kernel starts with the registers that it was promised
    WAIT_STATES = "wait-states"  # the hardware's rules hold wherever they held


@dataclass(frozen=True)
class Problem:
    check: ValidationCheck
    message: str  # one sentence
    kernel: str | None = None
    address: int | None = None  # in the patched object
    site: int | None = None  # the instruction concerned, in the original

    def __str__(self) -> str:
        places = [self.kernel] if self.kernel else []
        if self.address is not None:
            places.append(f"at {self.address:#x}")
        if self.site is not None:
            places.append(f"originally {self.site:#x}")
        return f"{self.check}: {self.message}" + (f" ({', '.join(places)})" if places else "")

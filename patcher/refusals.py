"""The reasons for which a kernel or an object cannot be patched safely, and the sentence for each."""

from enum import Enum, unique


@unique
class Reason(Enum):
    """The name is the cause code, which quarantine entries store. The value is the sentence."""

    # Of one kernel.
    SHARED_DESCRIPTOR = "Another kernel has the same descriptor, which can lead to one copy only."
    RELOCATED_DESCRIPTOR = "A relocation writes into its descriptor, over what the patcher must put there."
    RELOCATED_CODE = "A relocation changes the code at {address:#x}, where no literal lies."
    POINTER_LOADING = (
        "`{instruction}` at {address:#x} uses {registers}, which a load has yet to fill; "
        "an s_waitcnt is missing."
    )
    FAR_BRANCHES = "It has more far branches in one place than an island can relay."
    SCRATCH_FULL = "It must spill to scratch, but uses as much of that as a wave can have."
    SCRATCH_SIZE_READ = "It must spill to scratch, which would change the size that it reads from s{number}."
    FRAME_FIXED = (
        "It can only spill below its frame, and `{instruction}` at {address:#x} "
        "could not follow the frame if that moved."
    )
    ACCUM_OFFSET = (
        "It needs spare AGPRs, but its descriptor's accum_offset of {offset} "
        "lies beyond its {count} vector registers."
    )
    OCCUPANCY = (
        "It names vector registers beyond its descriptor's {count}, "
        "and with those and the probes' its largest workgroup would not fit."
    )
    STATE_LANES = "The engine keeps more scalar state than one spare register can hold."
    SPILL_LANES = "A probe needs more spilled SGPRs than one register has lanes."
    NO_SCALAR_FOR_MODE = "Every scalar register is live where s_setvskip or indexing may be on."
    NO_REGISTER_TO_SPILL = "One of its instructions leaves no register that could be spilled."

    # Of a whole object.
    ALREADY_PATCHED = "The object is patched already, for {engine}; patch the original instead."
    UNREADABLE_MANIFEST = "{error}"
    NO_SECTIONS = "The object has no section table, without which the ROCm loader finds no kernel either."
    TOO_MANY_SECTIONS = "The object has too many sections to add any."
    NO_ADDRESSES = "The object's segments span over 1 GiB, which leaves no addresses for the patched code."
    SECTION_OVERLAP = "The {part} must change, but lies in section {section!r}, of another type."
    HASH_TABLE = "The object's {section} section does not agree with its symbols."
    SYMBOL_TAKEN = "The object has a symbol named {symbol} already."
    TOO_LONG = "The patched code would be over 2 GiB long; choose fewer kernels with --kernel."

    @property
    def code(self) -> str:
        return self.name.lower().replace("_", "-")


class CannotPatch(Exception):
    """`address` is that of the instruction at fault, if there is one. `facts` fill in the sentence."""

    def __init__(self, reason: Reason, address: int | None = None, **facts: object) -> None:
        super().__init__(reason.value.format(address=address, **facts))
        self.reason = reason
        self.address = address

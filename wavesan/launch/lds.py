"""Tells when a kernel has dynamic LDS, so that a forgotten size is a usage error and not a finding."""

from bisect import bisect_left
from collections.abc import Iterable

from cdna import isa
from cdna.codeobject import CodeObject, Kernel
from cdna.isa.arithmetic import addends_of
from cdna.isa.memory import AddressMode
from engines.findings import Finding, FindingKind
from wavesan.errors import UsageError

_DECLARATIONS = ("hidden_dynamic_lds_size", "dynamic_shared_pointer")
_ALIGNMENTS = (1, 4, 8, 16, 32, 64, 128, 256, 512, 1024)


def forgotten(kernel: Kernel) -> UsageError:
    return UsageError(
        f"{kernel.demangled} uses dynamic LDS; give its size with --lds BYTES (lds in a recipe), "
        "or 0 if this launch has none."
    )


def needs_dynamic_lds(code: CodeObject, kernel: Kernel) -> bool:
    """Whether the compiler says so, or the code addresses LDS and has none of its own."""
    if any(argument.value_kind in _DECLARATIONS for argument in kernel.metadata.args):
        return True
    function = code.function_at(kernel.entry)
    if kernel.descriptor.group_segment_fixed_size or function is None:
        return False
    listing = isa.decode_range(isa.TARGETS[code.target], code.read(function.address, function.size))
    accesses = filter(None, map(isa.access_of, set(listing.instructions)))
    return any(
        access.mode in (AddressMode.DS, AddressMode.DS_LANE, AddressMode.DS_COUNTER) or access.to_lds
        for access in accesses
    )


def after_run(code: CodeObject, kernel: Kernel, findings: Iterable[Finding]) -> list[str]:
    """For a launch with no size given: raises if the run shows that it needed one, or else gives notes."""
    beyond = [
        finding.accesses[0].offset
        for finding in findings
        if (finding.kind, finding.space) == (FindingKind.OUT_OF_BOUNDS, "lds")
        and finding.accesses[0].kernel == kernel.name
    ]
    static = kernel.descriptor.group_segment_fixed_size
    if any(not static or _starts_after_static(code, site, static) for site in beyond):
        raise forgotten(kernel)
    return [f"If {kernel.demangled} has dynamic LDS, give its size with --lds."] if beyond else []


def _starts_after_static(code: CodeObject, site: int, static: int) -> bool:
    """Whether the address of an access is a sum with the end of static LDS in it.

    LLVM learns where dynamic LDS starts only after it has selected instructions, so that address stays
    an operand, while a constant index into a static array goes into the instruction's offset.
    """
    function = code.function_at(site)
    if function is None:
        return False
    listing = isa.decode_range(
        isa.TARGETS[code.target], code.read(function.address, function.size), function.address
    )
    index = bisect_left(listing.addresses, site)
    address = listing.instructions[index].operand("vaddr") if index < len(listing.addresses) else None
    wanted = address.mask if address else 0
    starts = {static + -static % alignment for alignment in _ALIGNMENTS}
    for instruction in reversed(listing.instructions[:index]):
        if not instruction.writes & wanted:
            continue
        wanted &= ~instruction.writes
        for term in addends_of(instruction):
            wanted |= term.mask
            if not term.is_register and term.value in starts:
                return True
    return False

"""The fix for a finding, as its author would type it in HIP or in Triton."""

from enum import Enum, auto
from pathlib import PurePath

from cdna.toolchain import HIP_SUFFIXES
from engines.findings import Access, Finding, FindingKind, Missing


class Language(Enum):
    HIP = auto()
    TRITON = auto()


_HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".cuh", ".inl", ".cxx")
_TRITONS_FAULT = (
    "Triton places the waits and barriers for its LDS and registers, so this fault is the compiler's, "
    "unless the kernel is Gluon or has inline assembly."
)
_INLINE_ASSEMBLY = (
    "The compiler cannot see into inline assembly, so add the {} there. "
    "If the kernel has none, this fault is the compiler's."
)
_IF_PRESENT = " If the source has that fence already, this fault is the compiler's."
# For HIP, and for Triton. `{place}` is the line before which something is missing.
_BY_EDGE = {
    Missing.BARRIER: ("Put __syncthreads() before {place}.", "Put tl.debug_barrier() before {place}."),
    Missing.WAIT: (
        "Use __syncthreads() or __threadfence(), which wait, or put an s_waitcnt before {place}."
        f"{_IF_PRESENT} clang 22 and older can drop a fence's wait.",
        _TRITONS_FAULT,
    ),
    Missing.RELEASE: (
        "Put __threadfence() before {place}." + _IF_PRESENT,
        'Give the atomic at {place} sem="release", with tl.debug_barrier() before it.',
    ),
    Missing.ACQUIRE: (
        "Put __threadfence() after the read of the flag, before {place}." + _IF_PRESENT,
        'Give the atomic that reads the flag sem="acquire".',
    ),
    Missing.SCOPE: (
        "Use __threadfence() and not __threadfence_block(), and __HIP_MEMORY_SCOPE_AGENT for the flag.",
        'Give the atomics scope="gpu" and not scope="cta".',
    ),
    Missing.ATOMICITY: (
        "Use an atomic such as atomicAdd, atomicMax or atomicExch, or give each thread its own element.",
        "Use an atomic such as tl.atomic_add or tl.atomic_max, or give each element its own address.",
    ),
    Missing.ORDERING: (
        "Give each block its own elements, use an atomic such as atomicAdd, or split the kernel in two.",
        "Give each program its own elements, use an atomic such as tl.atomic_add, or split the kernel.",
    ),
}
_NO_PLACE_FOR_A_BARRIER = (
    "Give each thread its own element, use an atomic, or put __syncthreads() between the rounds of the loop.",
    "Give each element its own address, use an atomic, or put tl.debug_barrier() between the loop's rounds.",
)
_BY_KIND = {
    FindingKind.OUT_OF_BOUNDS: (
        "Correct the index, or guard the access with a test such as `if (i < n)`.",
        "Correct the offsets or strides, or give the access a mask=, and a load an other= too.",
    ),
    FindingKind.UNINITIALIZED_READ: (
        "Write the memory first: with hipMemset, or for __shared__ with a store and __syncthreads().",
        "Allocate with torch.zeros, write every element first, or skip them with mask= and other=.",
    ),
    FindingKind.MISSING_WAIT: (_INLINE_ASSEMBLY.format("s_waitcnt"), _TRITONS_FAULT),
    FindingKind.WAIT_STATE: (_INLINE_ASSEMBLY.format("s_nop"), _TRITONS_FAULT),
}


def language_of(access: Access) -> Language | None:
    """None for assembly, and for code with no line table."""
    suffix = PurePath(access.file or "").suffix
    if suffix == ".py":
        return Language.TRITON
    return Language.HIP if suffix in (*HIP_SUFFIXES, *_HEADER_SUFFIXES) else None


def is_tritons_fault(finding: Finding) -> bool:
    """Whether the fault lies in what Triton generates and the kernel's author cannot write."""
    return advice(finding) == _TRITONS_FAULT


def advice(finding: Finding) -> str:
    """Empty where the finding's own message says all that is known."""
    first, place = finding.accesses[0] if finding.accesses else None, finding.place
    language = language_of(first) if first and not first.stream else None
    if language is None or (finding.kind is FindingKind.RACE and finding.accesses[-1].stream):
        return ""
    if language is Language.TRITON and finding.space == "lds":
        return _TRITONS_FAULT
    choices = _BY_KIND.get(finding.kind)
    if finding.kind is FindingKind.RACE and finding.missing:
        unplaced = finding.missing is Missing.BARRIER and place is None
        choices = _NO_PLACE_FOR_A_BARRIER if unplaced else _BY_EDGE.get(finding.missing)
    elif finding.kind is FindingKind.OUT_OF_BOUNDS and (finding.tags or finding.space == "register"):
        return ""
    where = f"{PurePath(place.file).name}:{place.line}" if place and place.file and place.line else "it"
    return choices[language is Language.TRITON].format(place=where) if choices else ""

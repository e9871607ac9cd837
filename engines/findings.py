"""What engines answer with: findings, coverage, and the gaps that forbid a pass. Plain data only."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace


class FindingKind(StrEnum):
    RACE = "race"
    MISSING_WAIT = "missing-wait"
    UNINITIALIZED_READ = "uninitialized-read"
    OUT_OF_BOUNDS = "out-of-bounds"
    HANG = "hang"
    TRAP = "trap"
    WAIT_STATE = "wait-state"
    LANE_CONFLICT = "lane-conflict"


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"


class Missing(StrEnum):
    """The edge that would have ordered two accesses."""

    BARRIER = "barrier"
    WAIT = "wait"
    RELEASE = "release"
    ACQUIRE = "acquire"
    SCOPE = "scope"
    ATOMICITY = "atomicity"
    STREAM_ORDER = "stream-order"
    ORDERING = "ordering"


class Frame(Struct, frozen=True):
    """A call site at which the code of an access was inlined."""

    function: str
    file: str | None
    line: int | None


class Access(Struct, frozen=True, kw_only=True):
    """An instruction and, where one ran, the wave that ran it."""

    kernel: str
    offset: int  # the instruction's virtual address in the original object, as llvm-objdump prints it
    instruction: str
    file: str | None = None
    line: int | None = None
    inlined_at: tuple[Frame, ...] = ()
    workgroup: tuple[int, int, int] | None = None
    wave: int | None = None
    action: str = ""  # what it does in this finding: "read", "write", "atomic", "use", "stuck", ...
    stream: str | None = None  # of a whole operation: `kernel` may then be a call, and the line a host one


class Bytes(Struct, frozen=True, kw_only=True):
    """The memory of one instance of a finding."""

    buffer: str | None  # the allocation's name; None for LDS and for addresses outside every allocation
    start: int  # from the start of the buffer or of LDS; otherwise the address
    size: int


class Finding(Struct, frozen=True, kw_only=True):
    """One pair of sites, or one site, with the number of times that it was seen."""

    kind: FindingKind
    severity: Severity
    space: str | None = None  # "lds", "global", "scratch" or "register"
    missing: Missing | None = None
    group: str = ""  # equal for findings that one fix would remove
    count: int = 1
    accesses: tuple[Access, ...]
    message: str = ""  # one sentence: what is wrong, and what belongs where
    bytes: Bytes | None = None
    place: Access | None = None  # the instruction before which the missing edge belongs
    distance: int | None = None  # in instructions, where only latency protects the access
    tags: tuple[str, ...] = ()  # "latency", "value-unused"


class Coverage(Struct, frozen=True, kw_only=True):
    dispatches: int = 0
    sites: int = 0
    sites_executed: int = 0
    records: int = 0
    dropped: int = 0


class EngineResult(Struct, frozen=True, kw_only=True):
    """All that an engine learnt from one code object."""

    findings: tuple[Finding, ...] = ()
    coverage: Coverage = Coverage()
    gaps: tuple[str, ...] = ()  # one sentence each; any of them forbids a strict pass
    notes: tuple[str, ...] = ()  # sampling, blind spots and the like: reported, and no gap
    wave_instructions: int = 0
    same_value_stores: int = 0
    static: bool = False  # nothing ran: the evidence is the analysis or the patching of the code


def merged(findings: Iterable[Finding]) -> list[Finding]:
    """One finding for each kind and set of sites, with the counts added up.

    An instance that names a particular edge is preferred to one that met the two accesses unconnected,
    and an error to a warning.
    """
    result: dict[object, Finding] = {}
    for finding in findings:
        key = finding.kind, finding.space, frozenset((each.kernel, each.offset) for each in finding.accesses)
        if known := result.get(key):
            better = known.missing == Missing.ORDERING and finding.missing != Missing.ORDERING
            if finding.severity is not known.severity:
                better = finding.severity is Severity.ERROR
            finding = replace(finding if better else known, count=known.count + finding.count)
        result[key] = finding
    return list(result.values())

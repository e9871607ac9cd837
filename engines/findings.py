"""A finding and its parts, as a report stores them."""

from enum import StrEnum

from msgspec import UNSET, Struct, UnsetType


class FindingKind(StrEnum):
    RACE = "race"
    MISSING_WAIT = "missing-wait"
    UNINITIALIZED_READ = "uninitialized-read"
    OUT_OF_BOUNDS = "out-of-bounds"
    HANG = "hang"
    INVALID_CALL = "invalid-call"
    LEAK = "leak"
    TRAP = "trap"
    WAIT_STATE = "wait-state"
    INACTIVE_LANE = "inactive-lane"
    LANE_CONFLICT = "lane-conflict"
    DIVERGENT_BARRIER = "divergent-barrier"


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


class Elements(Struct, frozen=True, kw_only=True):
    """Some elements of an array, in the source's terms."""

    name: str  # such as "partial[3]" or "x_ptr[64] to x_ptr[127]"
    type: str  # of the whole array, such as "float32[4, 128]"
    first: int  # flat indices, which may lie outside the array
    last: int
    count: int  # of the whole array
    allocated_at: Frame | None = None


class LaunchSite(Struct, frozen=True, kw_only=True):
    """The launch in which a finding first showed."""

    file: str | None = None
    line: int | None = None
    grid: tuple[int, int, int]  # in workgroups
    block: tuple[int, int, int]
    constants: dict[str, str] = {}  # Triton's constexprs and launch options


class Ending(StrEnum):
    FINISHED = "finished"
    HANG = "hang"
    TRAP = "trap"


class Witness(Struct, frozen=True, kw_only=True):
    """An element of the output that another legal schedule changes."""

    buffer: str
    index: int  # flat, from the start of the buffer
    values: tuple[int | float | str, int | float | str]  # the usual one, and the other
    reproduce: str  # the flags that give the other
    element: str  # as the source would name it
    endings: tuple[Ending, Ending] = (Ending.FINISHED, Ending.FINISHED)  # of the two runs


class Bytes(Struct, frozen=True, kw_only=True):
    """The memory of one instance of a finding."""

    buffer: str | None  # the allocation's name; None for LDS and for addresses outside every allocation
    start: int  # from the start of the buffer or of LDS; otherwise the address
    size: int
    elements: Elements | None = None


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
    launch: LaunchSite | None = None
    advice: str = ""  # the fix, in the language of the source
    witness: Witness | UnsetType | None = UNSET  # None if a search found none
    tries: int | UnsetType = UNSET  # the schedules that the search tried

"""Describes what a memory instruction does: its operation, addressing, width and scope."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from enum import Enum, IntEnum, IntFlag
from functools import cache
from typing import NamedTuple

from cdna.isa.instruction import Encoding, Instruction, Operand

FLAT_OFFSETS = 1 << 12  # the field has 13 bits, of which a flat_* instruction ignores the top one


class Queue(IntEnum):
    """Instructions that complete by the same rules of `cdna.isa.waitcnt`. Traces hold these values."""

    DS = 0
    SCALAR = 1
    VECTOR = 2  # global, buffer and scratch accesses, fences, and the LDS write of a direct-to-LDS load
    FLAT = 3


class Scope(IntFlag):
    """Traces hold these bits. A scalar load or store with glc has SC1, and an atomic has none."""

    NONE = 0
    SC0 = 1
    SC1 = 2


class AddressMode(Enum):
    """How a lane's address is made. `offset` is `MemoryAccess.offset`; each piece then adds its own."""

    NONE = "none"  # no address
    DS = "ds"  # LDS: vaddr + offset, in 32 bits
    DS_LANE = "ds-lane"  # LDS, ds_*_addtid_b32: M0[15:0] + offset + 4 * lane
    DS_COUNTER = "ds-counter"  # LDS, ds_append and ds_consume: one dword at M0[15:0] + offset
    FLAT = "flat"  # vaddr (64 bits) + offset; LDS, scratch or global by aperture
    GLOBAL = "global"  # vaddr (64 bits) + offset, or saddr + vaddr (32 bits, unsigned) + offset
    SCRATCH = "scratch"  # private: (saddr or 0) + (vaddr or 0) + offset
    BUFFER = "buffer"  # through the descriptor srsrc; vaddr holds the index, then the offset, if enabled
    SCALAR = "scalar"  # (saddr + (soffset or 0) + offset) & ~3
    SCALAR_BUFFER = "scalar-buffer"  # the same from the base of srsrc, with its range check
    SCALAR_SCRATCH = "scalar-scratch"  # saddr + 64 * (soffset or 0) + offset


class MemoryOperation(Enum):
    LOAD = "load"
    STORE = "store"
    ATOMIC = "atomic"
    WRITE_BACK = "write-back"  # buffer_wbl2
    INVALIDATE = "invalidate"  # buffer_inv
    SCALAR_WRITE_BACK = "scalar-write-back"  # s_dcache_wb
    SCALAR_INVALIDATE = "scalar-invalidate"  # s_dcache_inv
    # Counted, but touches no memory: ds_bpermute, ds_swizzle, ds_nop, s_memtime, s_sendmsg, s_atc_probe.
    COUNTED = "counted"
    UNMODELLED = "unmodelled"  # counted, with an effect that is not described here: GWS, s_dcache_discard


class Atomic(Enum):
    """What is stored, given `old` and the data. `data` is vdata's first element, `data1` as noted."""

    SWAP = "swap"
    COMPARE_SWAP = "compare-swap"  # see `MemoryAccess.compared` and `MemoryAccess.stored`
    ADD = "add"
    SUB = "sub"
    REVERSE_SUB = "reverse-sub"  # data - old
    MIN = "min"
    MAX = "max"
    AND = "and"
    OR = "or"
    XOR = "xor"
    INC = "inc"  # 0 if old >= data else old + 1
    DEC = "dec"  # data if old == 0 or old > data else old - 1
    MASK_OR = "mask-or"  # old & ~vdata | vdata1
    WRAP = "wrap"  # old - vdata if old >= vdata else old + vdata1
    CONDITIONAL_SWAP = "conditional-swap"  # ds_condxchg32: each dword whose data has bit 31 set
    APPEND = "append"  # adds the number of active lanes, once
    CONSUME = "consume"  # subtracts it


class Half(Enum):
    """The half of a register that a d16 access uses.

    Whether a load keeps the other half depends on SRAM ECC, so `Instruction.partial` assumes that it does.
    """

    NONE = "none"
    LOW = "low"
    HIGH = "high"


@dataclass(frozen=True, slots=True)
class Piece:
    """`MemoryAccess.width` contiguous bytes for each lane."""

    offset: int  # added to the lane's address; 0 but for ds_*2*, where it is scaled already
    data: int | None  # the first register stored from, in the one numbering
    result: int | None  # the first register loaded or returned into


@dataclass(unsafe_hash=True, slots=True, kw_only=True)
class MemoryAccess:
    """Never changed once made; like `Instruction`, it is not frozen only because of what that costs."""

    operation: MemoryOperation
    queue: Queue
    mode: AddressMode = AddressMode.NONE
    width: int = 0  # bytes in each piece; for a format access, 4 (2 if d16) for each component in registers
    pieces: tuple[Piece, ...] = ()
    offset: int = 0  # the instruction's immediate, signed
    vaddr: Operand | None = None
    saddr: Operand | None = None
    srsrc: Operand | None = None
    soffset: Operand | None = None  # a register, or for BUFFER also a constant
    offen: bool = False
    idxen: bool = False
    atomic: Atomic | None = None
    element: str = ""  # of an atomic: u32, i32, u64, i64, f32, f64, pk_f16 or pk_bf16
    compared: int | None = None  # of a compare-swap: the first register of the expected value
    stored: int | None = None  # and of the new one (DS and the others order them differently)
    returns: bool = False  # it writes registers when it completes
    signed: bool = False  # a narrow load extends the sign
    half: Half = Half.NONE
    # A direct-to-LDS load writes M0[17:0] + offset + lane * lds_stride, and no register. Narrow loads are
    # zero- or sign-extended to a dword there, and 12-byte ones leave a gap: `lds_width` bytes are written.
    to_lds: bool = False
    lds_stride: int = 0
    lds_width: int = 0
    transposed_bits: int = 0  # ds_read_*_tr_bN: each lane reads at its address, then N-bit elements move
    formatted: bool = False  # *_format_*: the descriptor or instruction gives the bytes in memory
    scope: Scope = Scope.NONE
    system: bool = False  # an atomic with sc1

    @property
    def touches_memory(self) -> bool:
        return self.operation in (MemoryOperation.LOAD, MemoryOperation.STORE, MemoryOperation.ATOMIC)


def queue_of(instruction: Instruction) -> Queue | None:
    """The `queue` of `access_of`, for those who need nothing else of it."""
    if instruction.encoding is Encoding.SOPP:
        return Queue.SCALAR if instruction.mnemonic.startswith("s_sendmsg") else None
    return _QUEUES.get(instruction.encoding)


@cache
def access_of(instruction: Instruction) -> MemoryAccess | None:
    """The description of any instruction that a counter counts; None for all others."""
    match instruction.encoding:
        case Encoding.DS:
            return _lds_access(instruction)
        case Encoding.SMEM:
            return _scalar_access(instruction)
        case Encoding.MUBUF | Encoding.MTBUF | Encoding.FLAT | Encoding.GLOBAL | Encoding.SCRATCH:
            return _vector_access(instruction)
        case Encoding.SOPP if instruction.mnemonic.startswith("s_sendmsg"):
            return MemoryAccess(operation=MemoryOperation.COUNTED, queue=Queue.SCALAR)
    return None


_ATOMICS = {atomic.value: atomic for atomic in Atomic} | {
    "cmpswap": Atomic.COMPARE_SWAP,
    "cmpst": Atomic.COMPARE_SWAP,
    "wrxchg": Atomic.SWAP,
    "rsub": Atomic.REVERSE_SUB,
    "mskor": Atomic.MASK_OR,
    "condxchg32": Atomic.CONDITIONAL_SWAP,
    "smin": Atomic.MIN,
    "umin": Atomic.MIN,
    "smax": Atomic.MAX,
    "umax": Atomic.MAX,
}
_CACHE_OPERATIONS = {
    "buffer_wbl2": MemoryOperation.WRITE_BACK,
    "buffer_inv": MemoryOperation.INVALIDATE,
    "buffer_invl2": MemoryOperation.INVALIDATE,
    "buffer_wbinvl1": MemoryOperation.INVALIDATE,
    "buffer_wbinvl1_vol": MemoryOperation.INVALIDATE,
    "s_dcache_wb": MemoryOperation.SCALAR_WRITE_BACK,
    "s_dcache_wb_vol": MemoryOperation.SCALAR_WRITE_BACK,
    "s_dcache_inv": MemoryOperation.SCALAR_INVALIDATE,
    "s_dcache_inv_vol": MemoryOperation.SCALAR_INVALIDATE,
}
_QUEUES = {Encoding.DS: Queue.DS, Encoding.SMEM: Queue.SCALAR, Encoding.FLAT: Queue.FLAT}
_QUEUES |= dict.fromkeys((Encoding.MUBUF, Encoding.MTBUF, Encoding.GLOBAL, Encoding.SCRATCH), Queue.VECTOR)
_VECTOR_MODES = {
    Encoding.FLAT: AddressMode.FLAT,
    Encoding.GLOBAL: AddressMode.GLOBAL,
    Encoding.SCRATCH: AddressMode.SCRATCH,
}
_DS_NAME = re.compile(
    r"ds_(?P<packed>pk_)?(?P<verb>condxchg32|[a-z]+)(?P<two>2)?(?P<st64>st64)?(?:_rtn)?(?P<lane>_addtid)?"
    r"_(?P<kind>bf|[biuf])(?P<bits>\d+)(?:_tr_b(?P<transposed>\d+))?(?:_d16(?:_hi)?)?"
)
_TRANSFER = re.compile(
    r"_(?P<verb>load|store)_(?:lds_)?"
    r"(?:(?P<sign>[su])?(?P<unit>byte|short|dword)(?:x(?P<count>\d+))?|format_(?:d16_(?:hi_)?)?(?P<parts>[xyzw]+))"
)
_ATOMIC_NAME = re.compile(r"_atomic_(?P<packed>pk_)?(?P<verb>[a-z]+)(?:_(?P<suffix>x2|b?f\d+))?$")
_SCOPES = tuple(map(Scope, range(4)))
_UNIT_BYTES = {"byte": 1, "short": 2, "dword": 4}


def _first(instruction: Instruction, role: str) -> int | None:
    operand = instruction.operand(role)
    return None if operand is None else operand.number


def _half(mnemonic: str) -> Half:
    if "_d16" not in mnemonic:
        return Half.NONE
    return Half.HIGH if "_d16_hi" in mnemonic else Half.LOW


def _lds_access(instruction: Instruction) -> MemoryAccess:
    mnemonic = instruction.mnemonic
    result = _first(instruction, "vdst")
    counted = MemoryAccess(operation=MemoryOperation.COUNTED, queue=Queue.DS, returns=result is not None)
    if instruction.modifier("gds") or mnemonic.startswith("ds_gws"):
        return replace(counted, operation=MemoryOperation.UNMODELLED)
    if mnemonic in ("ds_nop", "ds_swizzle_b32", "ds_permute_b32", "ds_bpermute_b32"):
        return replace(counted, offset=instruction.modifier("offset"))
    if mnemonic in ("ds_append", "ds_consume"):
        return replace(
            counted,
            operation=MemoryOperation.ATOMIC,
            mode=AddressMode.DS_COUNTER,
            width=4,
            pieces=(Piece(0, None, result),),
            offset=instruction.modifier("offset"),
            atomic=_ATOMICS[mnemonic[3:]],
            element="u32",
        )
    name = _DS_NAME.fullmatch(mnemonic)
    if name is None:
        return replace(counted, operation=MemoryOperation.UNMODELLED)
    width = 4 if name["packed"] else int(name["bits"]) // 8
    data, data1 = _first(instruction, "vdata"), _first(instruction, "vdata1")
    pieces: tuple[Piece, ...] = (Piece(0, data, result),)
    if name["two"]:
        scale = width * (64 if name["st64"] else 1)
        pieces = (
            Piece(instruction.modifier("offset0") * scale, data, result),
            Piece(instruction.modifier("offset1") * scale, data1, result and result + width // 4),
        )
    atomic = _ATOMICS.get(name["verb"])
    swaps = atomic is Atomic.COMPARE_SWAP
    element = (name["packed"] or "") + {"b": "u"}.get(name["kind"], name["kind"]) + name["bits"]
    return MemoryAccess(
        operation=MemoryOperation.ATOMIC
        if atomic
        else MemoryOperation.STORE
        if result is None
        else MemoryOperation.LOAD,
        queue=Queue.DS,
        mode=AddressMode.DS_LANE if name["lane"] else AddressMode.DS,
        width=width,
        pieces=pieces,
        offset=instruction.modifier("offset"),
        vaddr=instruction.operand("vaddr"),
        atomic=atomic,
        element=element if atomic else "",
        compared=data if swaps else None,
        stored=data1 if swaps else None,
        returns=result is not None,
        signed=atomic is None and name["kind"] == "i",
        half=_half(mnemonic),
        transposed_bits=int(name["transposed"] or 0),
    )


class _Named(NamedTuple):
    """What the mnemonic of a load, store or atomic says. Scalar and vector memory follow one pattern."""

    operation: MemoryOperation
    width: int
    half: Half
    atomic: Atomic | None = None
    element: str = ""
    signed: bool = False
    formatted: bool = False


@cache
def _named(mnemonic: str) -> _Named | None:
    if name := _ATOMIC_NAME.search(mnemonic):
        width = 8 if name["suffix"] in ("x2", "f64") else 4
        if name["suffix"] in (None, "x2"):
            element = f"{'i' if name['verb'] in ('smin', 'smax') else 'u'}{8 * width}"
        else:
            element = (name["packed"] or "") + name["suffix"]
        return _Named(MemoryOperation.ATOMIC, width, _half(mnemonic), _ATOMICS[name["verb"]], element)
    if name := _TRANSFER.search(mnemonic):
        if name["parts"]:
            width = len(name["parts"]) * (2 if "_d16" in mnemonic else 4)
        else:
            width = _UNIT_BYTES[name["unit"]] * int(name["count"] or 1)
        operation, signed = MemoryOperation(name["verb"]), name["sign"] == "s"
        return _Named(operation, width, _half(mnemonic), signed=signed, formatted=bool(name["parts"]))
    return None


def _transfer(
    instruction: Instruction,
    queue: Queue,
    mode: AddressMode,
    scope: Scope,
    data: int | None,
    result: int | None,
) -> MemoryAccess:
    """A load, store or atomic of scalar or vector memory."""
    mnemonic, modifier = instruction.mnemonic, instruction.modifiers.get
    named = _named(mnemonic)
    if named is None:
        return MemoryAccess(operation=MemoryOperation.UNMODELLED, queue=queue, returns=result is not None)
    operation, width, half, atomic, element, signed, formatted = named
    operand = {each.role: each for each in instruction.operands}.get
    offset = modifier("offset", 0)
    to_lds = bool(modifier("lds")) or "_lds_" in mnemonic
    if to_lds and operation is not MemoryOperation.LOAD:
        return MemoryAccess(operation=MemoryOperation.UNMODELLED, queue=queue)
    swaps = atomic is Atomic.COMPARE_SWAP
    return MemoryAccess(
        operation=operation,
        queue=queue,
        mode=mode,
        width=width,
        pieces=(Piece(0, data, result),),
        offset=offset % FLAT_OFFSETS if mode is AddressMode.FLAT else offset,
        vaddr=operand("vaddr"),
        saddr=operand("saddr"),
        srsrc=operand("srsrc"),
        soffset=operand("soffset"),
        offen=bool(modifier("offen")),
        idxen=bool(modifier("idxen")),
        atomic=atomic,
        element=element,
        compared=data + width // 4 if swaps and data is not None else None,
        stored=data if swaps else None,
        returns=result is not None,
        signed=signed,
        half=half,
        to_lds=to_lds,
        lds_stride=(4 if width <= 4 else 16) if to_lds else 0,
        lds_width=max(width, 4) if to_lds else 0,
        formatted=formatted,
        scope=Scope.NONE if atomic else scope,
        system=atomic is not None and bool(modifier("sc1")),
    )


def _scalar_access(instruction: Instruction) -> MemoryAccess:
    mnemonic = instruction.mnemonic
    result = _first(instruction, "sdst")
    if mnemonic in _CACHE_OPERATIONS:
        return MemoryAccess(operation=_CACHE_OPERATIONS[mnemonic], queue=Queue.SCALAR)
    if mnemonic.startswith(("s_memtime", "s_memrealtime", "s_atc_probe")):
        return MemoryAccess(operation=MemoryOperation.COUNTED, queue=Queue.SCALAR, returns=result is not None)
    mode = {"buffer": AddressMode.SCALAR_BUFFER, "scratch": AddressMode.SCALAR_SCRATCH}.get(
        mnemonic.split("_")[1], AddressMode.SCALAR
    )
    scope = Scope.SC1 if instruction.modifier("glc") else Scope.NONE
    return _transfer(instruction, Queue.SCALAR, mode, scope, _first(instruction, "sdata"), result)


def _vector_access(instruction: Instruction) -> MemoryAccess:
    scope = _SCOPES[instruction.modifier("sc0") | instruction.modifier("sc1") << 1]
    if instruction.mnemonic in _CACHE_OPERATIONS:
        return MemoryAccess(
            operation=_CACHE_OPERATIONS[instruction.mnemonic], queue=Queue.VECTOR, scope=scope
        )
    mode = _VECTOR_MODES.get(instruction.encoding, AddressMode.BUFFER)
    queue = _QUEUES[instruction.encoding]
    return _transfer(
        instruction, queue, mode, scope, _first(instruction, "vdata"), _first(instruction, "vdst")
    )

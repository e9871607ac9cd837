"""Works out from the code which pointers the address of each global access may be derived from.

A forward data-flow analysis gives each register the set of roots that it may hold a part of. The roots of
an address are those of its upper half: an index gets there only by a carry, a shift or a multiplication,
and so is told apart from a pointer. An argument stays a root through those operations too, so that
`a + (b - a)` may reach both allocations. Whether a root is a pointer at all is decided at run time.
"""

import re
from collections.abc import Iterable
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from cdna.flow import Block, Exit, forward
from cdna.isa import Instruction, Operand, Unit, registers
from cdna.isa.memory import AddressMode
from engines.sites import Class, Site, Sites


class RootKind(Enum):
    ARGUMENT = auto()  # the eight bytes at offset `at` of the kernel's arguments
    CONSTANT = auto()  # the address `at` in the code object, which compilers may have moved off its variable
    LOADED = auto()  # the eight bytes whose upper half the load at `at` puts in its result's dword `dword`


class Root(NamedTuple):
    kind: RootKind
    at: int
    dword: int = 0  # for a constant, the address of the instruction that completes it


_State = dict[int, int]  # a bit for each root, by register; most registers have none and are absent

_UNKNOWN, _KERNARG = 1, 2  # bits for what cannot be followed, and for the pointer to the arguments
# A pseudo-register that counts, in unary, how often EXEC was narrowed with no branch to skip the lanes.
_NARROWED, _DEEPEST = -1, 0xFF
_AMBIENT = registers.EXEC_MASK | registers.SCC_MASK | registers.MODE_MASK
_NO_ADDRESS = re.compile(r"[sv]_(cmp|mfma|smfmac|dot|cvt).*|.*_b?f(16|32|64)")
_SCALING = re.compile(r"[sv]_(pk_)?(mul|mad|lshl|lshr|ashr|add_lshl|bcnt|mbcnt).*")
_COPIES = ("s_mov_b32", "s_mov_b64")
_FULL_ADDRESS = (AddressMode.GLOBAL, AddressMode.FLAT, AddressMode.SCALAR)
_DESCRIBED = (AddressMode.BUFFER, AddressMode.SCALAR_BUFFER)


def roots_of(sites: Sites) -> dict[int, tuple[Root, ...]]:
    """By the address of the access. One whose pointer may come from elsewhere, such as LDS, is absent."""
    known = sites.program.cache("pointer roots")
    if sites.graph not in known:
        # Under s_set_gpr_idx_on, instructions use other registers than those that they name.
        known[sites.graph] = {} if sites.program.modes(sites.graph).any else _Analysis(sites).solve()
    found: dict[int, tuple[Root, ...]] = known[sites.graph]
    return found


class _Analysis:
    def __init__(self, sites: Sites) -> None:
        self._sites, self._graph = sites, sites.graph
        self._bits: dict[Root, int] = {}
        self._arguments = 0  # the bits of those roots
        self._addresses: dict[int, int] = {}  # the roots of each access
        self._constants = {each.high: each.target for each in self._graph.references}
        self._argument_spans = [
            range(each.offset, each.offset + each.size) for each in self._graph.kernel.metadata.args
        ]

    def solve(self) -> dict[int, tuple[Root, ...]]:
        forward(self._graph.blocks, self._graph.entries, self._first_state(), self._through, _join)
        roots = list(self._bits)
        return {
            address: tuple(roots[number] for number in registers.numbers(bits >> 2))
            for address, bits in self._addresses.items()
            if bits and not bits & (_UNKNOWN | _KERNARG)
        }

    def _bit(self, root: Root) -> int:
        return self._bits.setdefault(root, 4 << len(self._bits))

    def _argument(self, offset: int) -> int:
        """The root that a dword of the arguments is half of. A pointer lies within one argument."""
        span = next((each for each in self._argument_spans if offset in each), range(offset + 8))
        start = offset - (offset - span.start) % 8
        if start + 8 > span.stop:
            return 0
        bit = self._bit(Root(RootKind.ARGUMENT, start))
        self._arguments |= bit
        return bit

    def _first_state(self) -> _State:
        descriptor, state = self._graph.kernel.descriptor, {}
        for name, numbers in descriptor.user_sgprs.items():
            for index, number in enumerate(numbers):
                if name == "kernarg_preload":
                    state[number] = self._argument(4 * (descriptor.kernarg_preload_offset + index))
                else:
                    state[number] = _KERNARG if name == "kernarg_segment_ptr" else _UNKNOWN
        return state

    def _through(self, block: Block, before: _State) -> _State:
        state = dict(before)
        narrowed = state.pop(_NARROWED, 0)
        held = sum(1 << number for number in state)
        for address, instruction in block:
            if instruction.writes & registers.EXEC_MASK:
                narrowed = narrowed >> 1 if instruction.mnemonic == "s_or_b64" else narrowed * 2 + 1
            site = self._sites.at.get(address)
            if site and site.access and site.access.touches_memory:
                results = self._access(site, state)
            elif (constant := self._constants.get(address)) is not None:
                results = [
                    (instruction["sdst"].number, self._bit(Root(RootKind.CONSTANT, constant, address)))
                ]
            elif instruction.mnemonic == "s_getpc_b64":
                results = [(instruction["sdst"].number + 1, _UNKNOWN)]
            else:
                results = self._results(instruction, state) if instruction.reads & held else []
            # Lanes that are off keep their value, and no edge of the graph carries it past this write.
            kept = registers.ALL_VECTORS if narrowed else 0
            if lost := instruction.writes & held & ~kept:
                held ^= lost
                for number in registers.numbers(lost):
                    del state[number]
            for number, bits in results:
                if bits:
                    state[number] = state.get(number, 0) | bits
                    held |= 1 << number
        is_skipped = block.exit is Exit.CONDITIONAL and "exec" in block.body.instructions[-1].mnemonic
        if narrowed and not is_skipped:
            state[_NARROWED] = narrowed & _DEEPEST
        return state

    def _access(self, site: Site, state: _State) -> list[tuple[int, int]]:
        access, written = site.access, registers.numbers(site.instruction.writes)
        assert access is not None
        is_global = access.mode in _FULL_ADDRESS + _DESCRIBED
        base = access.srsrc or access.saddr or access.vaddr
        pointer = state.get(base.number + 1, 0) if is_global and base else 0
        if is_global:
            self._addresses[site.address] = pointer
        if pointer == _KERNARG and access.mode is AddressMode.SCALAR and not access.soffset:
            return [(number, self._argument(access.offset + 4 * at)) for at, number in enumerate(written)]
        if not is_global or site.kind is not Class.LOAD or access.width < 8:
            return [(number, _UNKNOWN) for number in written]
        # An even dword is a pointer's upper half only if the pointer is not aligned, or the load is not.
        return [
            (number, self._bit(Root(RootKind.LOADED, site.address, at)) if at % 2 else _UNKNOWN)
            for at, number in enumerate(written)
        ]

    def _results(self, instruction: Instruction, state: _State) -> list[tuple[int, int]]:
        results = []
        for number, whole, scaled in _flows(instruction):
            bits = 0
            for source in whole:
                bits |= state.get(source, 0)
            for source in scaled:
                bits |= state.get(source, 0) & self._arguments
            if bits & _KERNARG and instruction.mnemonic not in _COPIES:
                bits |= _UNKNOWN
            results.append((number, bits))
        return results


def _join(known: _State, arriving: _State) -> _State:
    return known | {number: known.get(number, 0) | bits for number, bits in arriving.items() - known.items()}


@cache
def _flows(instruction: Instruction) -> tuple[tuple[int, tuple[int, ...], tuple[int, ...]], ...]:
    """For each result, the registers whose value may arrive in it whole, and those that arrive scaled."""
    mnemonic = instruction.mnemonic
    result = instruction.operand("vdst") or instruction.operand("sdst")
    if result is None or not result.is_register or _NO_ADDRESS.fullmatch(mnemonic):
        return ()
    if "swap" in mnemonic or mnemonic.startswith(("s_movrel", "v_pk_mov")):
        every = tuple(registers.numbers(instruction.reads & ~_AMBIENT))
        return tuple((number, every, ()) for number in registers.numbers(instruction.writes & ~_AMBIENT))
    sources = _sources(instruction)
    whole = sources
    if _SCALING.fullmatch(mnemonic):
        is_plain_sum = (
            mnemonic == "v_lshl_add_u64" and not instruction["src1"].mask | instruction["src1"].value
        )
        whole = [each for each in sources if each.role == "src2" or is_plain_sum]
    scaled = tuple(_numbers(each for each in sources if each not in whole))
    if result.mask & instruction.reads and not any(each.mask & result.mask for each in sources):
        whole = [*whole, result]  # it works in place, or keeps part of the old value
    return tuple(
        (result.number + dword, tuple(_numbers(whole, dword, result.dwords)), scaled)
        for dword in range(result.dwords)
    )


def _sources(instruction: Instruction) -> list[Operand]:
    """The registers that hold data. Carries, lane masks and the lane numbers of shuffles are left out."""
    roles: tuple[str, ...] = ("src0", "src1", "src2")
    if instruction.unit is Unit.LDS:
        roles = ("vdata",) if instruction.operand("vdata") else ("vaddr",)
    elif instruction.mnemonic.startswith(("v_addc_", "v_subb", "v_cndmask_")):
        roles = ("src0", "src1")
    elif instruction.mnemonic in ("v_readlane_b32", "v_writelane_b32"):
        roles = ("src0",)
    return [each for each in instruction.operands if each.role in roles and each.is_register]


def _numbers(operands: Iterable[Operand], dword: int = 0, width: int = 0) -> Iterable[int]:
    """One dword of the operands that are `width` dwords wide, and all of the others."""
    for each in operands:
        yield from [each.number + dword] if each.dwords == width else registers.numbers(each.mask)

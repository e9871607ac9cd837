"""Works out where an indirect jump or call can go, from the sets of values that scalar registers hold.

Objects are smaller than 4 GiB, so an address is known by its low half, counted from the object's base.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from functools import cached_property
from heapq import heappop, heappush
from itertools import islice

import msgspec

from cdna.flow.graph import Block
from cdna.flow.text import Text
from cdna.isa import File, Instruction, Operand, access_of, registers
from cdna.isa.arithmetic import ARITHMETIC, SCALAR_COPIES, SCALAR_SELECTS, SCALED_ADDS, sources_of
from cdna.isa.memory import AddressMode, MemoryOperation

_WORD = 0xFFFFFFFF
_MOST_MEMBERS = 1024  # and so the largest jump table
_VISITS_BEFORE_WIDENING = 6


class ValueKind(Enum):
    NUMBER = auto()  # one of `members`
    ADDRESS = auto()  # the low half of one of the addresses `members`
    TABLE = auto()  # the same, plus an unknown amount
    UPPER = auto()  # the high half of an address
    LINK = auto()  # either half of a return address


class ValueSet(msgspec.Struct, frozen=True, gc=False):
    kind: ValueKind
    members: frozenset[int] = frozenset()


_UPPER, _LINK = ValueSet(ValueKind.UPPER), ValueSet(ValueKind.LINK)
_State = dict[tuple[int, int], ValueSet]  # by register and lane, which is 0 for scalars; absent means unknown

# For an unsigned compare with N: the SCC that bounds the register, and what to add to N for the count.
_BOUNDS = {"lt": (1, 0), "le": (1, 1), "ge": (0, 0), "gt": (0, 1)}


class Values:
    """What is known of the registers of one graph. The graph is solved only if an answer needs it."""

    def __init__(self, text: Text, blocks: Sequence[Block], entries: Iterable[int]) -> None:
        self._text, self._blocks, self._entries = text, blocks, entries

    def destination(self, block: Block) -> ValueSet | None:
        """The low half of the address that a block's last instruction goes to."""
        value = self._destination(block, {})
        if value is not None and value.kind is ValueKind.ADDRESS:
            return value
        return self._destination(block, dict(self._states[block.index]))

    def after(self, block: Block, position: int, register: int) -> ValueSet | None:
        """What a scalar register holds after an instruction."""
        return self._run(block, dict(self._states[block.index]), position + 1).get((register, 0))

    def _destination(self, block: Block, state: _State) -> ValueSet | None:
        self._run(block, state, len(block.body.sizes) - 1)
        pair = block.body.instructions[-1].operand("src0")
        if pair is None:
            return None
        low, high = _read(state, pair), _read(state, pair, 1)
        if low is not None and low.kind is ValueKind.TABLE:
            return low
        return low if low == high == _LINK or (high == _UPPER and low != _LINK) else None

    def _run(self, block: Block, state: _State, count: int | None = None) -> _State:
        for address, instruction in islice(block, count):
            _execute(self._text, state, address, instruction)
        return state

    @cached_property
    def _states(self) -> dict[int, _State]:
        """By block index, the state at its start."""
        blocks = self._blocks
        states: dict[int, _State] = {entry: {} for entry in self._entries}
        visits = [0] * len(blocks)
        pending = sorted(states)
        while pending:
            block = blocks[heappop(pending)]
            if pending and pending[0] == block.index:
                continue
            visits[block.index] += 1
            state = self._run(block, dict(states[block.index]))
            for successor in block.successors:
                arriving = _guarded(block, blocks[successor], state)
                known = states.get(successor)
                if known is not None:
                    limit = _VISITS_BEFORE_WIDENING + len(blocks[successor].predecessors)
                    widen = successor <= block.index and visits[successor] > limit
                    arriving = _join(known, arriving, widen=widen)
                if arriving != known:
                    states[successor] = arriving
                    heappush(pending, successor)
        return states


def _join(known: _State, arriving: _State, *, widen: bool) -> _State:
    joined = {}
    for key, value in known.items():
        either = _either(value, arriving.get(key))
        if either is not None and (either == value or not widen):
            joined[key] = either
    return joined


def _either(first: ValueSet | None, second: ValueSet | None) -> ValueSet | None:
    if first is None or second is None or first.kind is not second.kind:
        return None
    return first if first == second else _value(first.kind, first.members | second.members)


def _guarded(block: Block, successor: Block, state: _State) -> _State:
    """Adds the bound that a compare and a branch put on an index, along one edge."""
    *earlier, branch = block.body.instructions
    if branch.mnemonic not in ("s_cbranch_scc0", "s_cbranch_scc1") or len(block.successors) != 2:
        return state
    scc = int(branch.mnemonic[-1]) ^ (successor.address == block.end)
    written = 0
    for compare in reversed(earlier):
        if not compare.writes & registers.SCC_MASK:
            written |= compare.writes
            continue
        stem, relation, width = ([*compare.mnemonic.split("_"), ""])[1:4]
        if stem not in ("cmp", "cmpk") or width != "u32" or relation not in _BOUNDS:
            return state
        index, limit = compare["src0"], compare["src1" if stem == "cmp" else "simm16"]
        bounding, extra = _BOUNDS[relation]
        limits = _numbers([limit.value]) if stem == "cmpk" else _read(state, limit)
        if scc != bounding or not index.is_register or compare.reads & written:
            return state
        if limits is None or limits.kind is not ValueKind.NUMBER:
            return state
        bounded = _below(max(limits.members) + extra)
        return state | {(index.number, 0): bounded} if bounded else state
    return state


def _value(kind: ValueKind, members: Iterable[int]) -> ValueSet | None:
    wrapped = frozenset(member & _WORD for member in members)
    return ValueSet(kind, wrapped) if len(wrapped) <= _MOST_MEMBERS else None


def _numbers(members: Iterable[int]) -> ValueSet | None:
    return _value(ValueKind.NUMBER, members)


def _below(count: int) -> ValueSet | None:
    return _numbers(range(count)) if 0 < count <= _MOST_MEMBERS else None


def _single(value: ValueSet | None) -> int | None:
    if value is None or value.kind is not ValueKind.NUMBER or len(value.members) != 1:
        return None
    return min(value.members)


def _read(state: _State, operand: Operand, dword: int = 0) -> ValueSet | None:
    if operand.file is File.SGPR:
        return state.get((operand.number + dword, 0))
    if operand.file in (File.CONSTANT, File.LITERAL):
        return _numbers([operand.value >> 32 * dword])
    return _numbers([operand.signed]) if operand.role == "simm16" else None


def _execute(text: Text, state: _State, address: int, instruction: Instruction) -> None:
    writes = instruction.writes
    if instruction.mnemonic == "v_writelane_b32":
        lane, value = _single(_read(state, instruction["src1"])), _read(state, instruction["src0"])
        if lane is not None:
            key = instruction["vdst"].number, lane
            state.pop(key, None)
            if value is not None:
                state[key] = value
            return
    destination = instruction.operand("sdst") if writes & registers.ALL_SCALARS else None
    results = _results(text, state, address, instruction) if destination else []
    for key in [key for key in state if writes >> key[0] & 1]:
        del state[key]
    for dword, result in enumerate(results):
        if destination is not None and result is not None:
            state[destination.number + dword, 0] = result


def _results(text: Text, state: _State, address: int, instruction: Instruction) -> list[ValueSet | None]:
    """The dwords of the scalar result, where they are known."""
    mnemonic = instruction.mnemonic
    dwords = range(instruction["sdst"].dwords)
    if mnemonic == "s_getpc_b64":
        return [_value(ValueKind.ADDRESS, [address + instruction.size]), _UPPER]
    if mnemonic in ("s_swappc_b64", "s_call_b64"):
        return [_LINK, _LINK]
    if access_of(instruction) is not None:
        return _load(text, state, instruction)
    sources = sources_of(instruction)
    if mnemonic in SCALAR_COPIES:
        return [_read(state, sources[0], dword) for dword in dwords]
    if len(sources) != 2:
        return []
    first, second = sources
    if mnemonic in SCALAR_SELECTS:
        return [_either(_read(state, first, dword), _read(state, second, dword)) for dword in dwords]
    left, right = _read(state, first), _read(state, second)
    if mnemonic == "v_readlane_b32":
        lane = _single(right)
        return [] if lane is None else [state.get((first.number, lane))]
    if mnemonic in ("s_addc_u32", "s_subb_u32"):
        return [_UPPER if _UPPER in (left, right) else None]
    if mnemonic == "s_lshl_b64" and (_single(right) or 32) < 32:
        return [_arithmetic("s_lshl_b32", left, right)]
    if mnemonic in SCALED_ADDS:
        scaled = _arithmetic("s_lshl_b32", left, _numbers([SCALED_ADDS[mnemonic]]))
        return [_arithmetic("s_add_u32", scaled, right)]
    return [_arithmetic(mnemonic, left, right)] if mnemonic in ARITHMETIC and len(dwords) == 1 else []


def _arithmetic(mnemonic: str, left: ValueSet | None, right: ValueSet | None) -> ValueSet | None:
    function = ARITHMETIC[mnemonic].function
    if function is operator.add and right is not None and right.kind in (ValueKind.ADDRESS, ValueKind.TABLE):
        left, right = right, left
    offsets_an_address = function in (operator.add, operator.sub)
    if left is None or right is None:
        if left is not None and left.kind in (ValueKind.ADDRESS, ValueKind.TABLE):
            return ValueSet(ValueKind.TABLE, left.members) if function is operator.add else None
        return _bound(mnemonic, _single(right) if left is None else _single(left), left is None)
    if right.kind is not ValueKind.NUMBER or len(left.members) * len(right.members) > 16 * _MOST_MEMBERS:
        return None
    if left.kind is ValueKind.NUMBER or (
        left.kind in (ValueKind.ADDRESS, ValueKind.TABLE) and offsets_an_address
    ):
        return _value(left.kind, (function(one, other) for one in left.members for other in right.members))
    return None


def _bound(mnemonic: str, constant: int | None, constant_is_second: bool) -> ValueSet | None:
    """What an operation leaves of an unknown value."""
    if constant is None:
        return None
    if mnemonic == "s_min_u32":
        return _below(constant + 1)
    if mnemonic == "s_and_b32" and 1 << constant.bit_count() <= _MOST_MEMBERS:
        subsets = [0]
        for bit in registers.numbers(constant):
            subsets += [subset | 1 << bit for subset in subsets]
        return _numbers(subsets)
    if mnemonic == "s_bfe_u32" and constant_is_second:
        return _below(1 << (constant >> 16 & 127))
    if mnemonic == "s_lshr_b32" and constant_is_second:
        return _below(1 << 32 - (constant & 31))
    return None


def _load(text: Text, state: _State, instruction: Instruction) -> list[ValueSet | None]:
    access = access_of(instruction)
    if (
        access is None
        or access.saddr is None
        or (access.operation, access.mode) != (MemoryOperation.LOAD, AddressMode.SCALAR)
    ):
        return []
    if _read(state, access.saddr, 1) != _UPPER:
        return []
    place = _arithmetic("s_add_u32", _read(state, access.saddr), _numbers([access.offset]))
    if access.soffset is not None:
        place = _arithmetic("s_add_u32", place, _read(state, access.soffset))
    if place is None or place.kind not in (ValueKind.ADDRESS, ValueKind.TABLE):
        return []
    addresses = set(place.members)
    if place.kind is ValueKind.TABLE:
        # With no bound on the index, a table of pointers is taken to last as long as its relocations do.
        addresses = {slot for start in place.members for slot in _pointer_run(text, start)}
    if not addresses:
        return []
    results = []
    for offset in range(0, access.width, 4):
        slots = iter(addresses)
        result = _constant(text, next(slots) + offset)
        for slot in slots:
            result = _either(result, _constant(text, slot + offset))
        results.append(result)
    return results


def _pointer_run(text: Text, start: int) -> Iterable[int]:
    while text.pointers.get(start, -1) in text:
        yield start
        start += 8


def _constant(text: Text, address: int) -> ValueSet | None:
    """A dword of the loaded object, if no kernel or host call can have changed it."""
    code = text.code
    holder = next(
        (each for each in code.segments if each.loaded and each.address <= address <= each.end - 4), None
    )
    if holder is None:
        return None
    if holder.writable:
        # Tables of pointers are writable for the loader's sake alone.
        section = next(
            (each for each in code.sections if each.allocated and each.address <= address < each.end), None
        )
        if section is None or not section.name.startswith((".got", ".data.rel.ro")):
            return None
    if address in text.pointers:
        return _value(ValueKind.ADDRESS, [text.pointers[address]])
    if address - 4 in text.pointers:
        return _UPPER
    return None if holder.writable else _numbers([int.from_bytes(code.read(address, 4), "little")])

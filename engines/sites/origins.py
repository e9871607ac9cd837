"""Follows a register's value backwards to where it came from, and forwards to where it goes."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from functools import reduce
from operator import or_

from cdna.flow import Block, Exit, Graph
from cdna.isa import Instruction, MemoryAccess, Operand, access_of, registers
from cdna.isa.arithmetic import COPIES, sources_of

# After the `s_` or `v_` of a mnemonic.
_BIT_OPERATIONS = (
    *("and_b", "andn2_b", "and_or", "or_b", "or3", "not", "bitop3", "bfe", "bfi", "perm_b"),
    *("lshl_or", "lshl_b", "lshr_b", "lshlrev", "lshrrev", "pack_", "pk_mov"),
)
AT_ENTRY = -1  # stands for the address of the instruction that wrote a register, if none did

# Which lanes run, and how floats round, is not where a value comes from.
_AMBIENT = registers.EXEC_MASK | registers.MODE_MASK


def inputs(instruction: Instruction) -> int:
    """The registers that an instruction's results are computed from."""
    if instruction.writes & registers.ALL_VECTORS or instruction.mnemonic.startswith("v_"):
        return instruction.reads & ~_AMBIENT
    return instruction.reads


def reads_memory(instruction: Instruction) -> bool:
    access = access_of(instruction)
    return access is not None and access.touches_memory


def is_test(instruction: Instruction) -> bool:
    return instruction.mnemonic.startswith(("v_cmp", "s_cmp", "s_bitcmp"))


def reconverges(instruction: Instruction) -> bool:
    """After the end of a divergent `if`, EXEC no longer depends on its condition."""
    return instruction.mnemonic == "s_or_b64" and bool(instruction.writes & registers.EXEC_MASK)


def instruction_at(graph: Graph, address: int) -> Instruction:
    block, position = graph.locate(address)
    return block.body.instructions[position]


def writers(graph: Graph, address: int, register: int) -> set[int]:
    """The instructions whose write of a register may be the last before `address`."""
    block, position = graph.locate(address)
    found: set[int] = set()
    seen: set[int] = set()
    work = [(block, position)]
    while work:
        block, position = work.pop()
        writer = _last_write(block, position, 1 << register)
        if writer is not None:
            found.add(writer)
            continue
        if block.index in graph.entries:
            found.add(AT_ENTRY)
        for index in set(block.predecessors) - seen:
            seen.add(index)
            work.append((graph.blocks[index], len(graph.blocks[index].body.offsets)))
    return found


def _last_write(block: Block, before: int, mask: int) -> int | None:
    if block.body.writes & mask:
        for position in reversed(range(before)):
            if block.body.instructions[position].writes & mask:
                return block.address + block.body.offsets[position]
    return None


def slice_of(
    graph: Graph, address: int, mask: int, through: Callable[[int, Instruction], bool]
) -> dict[int, Instruction]:
    """The backward slice of some registers at `address`. It ends where `through` says no."""
    found: dict[int, Instruction] = {}
    work = [(address, mask)]
    while work:
        address, mask = work.pop()
        for register in registers.numbers(mask):
            for writer in writers(graph, address, register):
                if writer == AT_ENTRY or writer in found:
                    continue
                instruction = found[writer] = instruction_at(graph, writer)
                if through(writer, instruction):
                    work.append((writer, inputs(instruction)))
    return found


def sources(graph: Graph, address: int, register: int, *, masked: bool = False) -> set[int]:
    """The instructions that may have made a register's value at `address`, looking through copies.

    With `masked`, also through the bit operations that put a narrow value into a dword.
    """
    found: set[int] = set()
    seen = {(address, register)}
    work = [(address, register)]
    while work:
        address, register = work.pop()
        for writer in writers(graph, address, register) - {AT_ENTRY}:
            instruction = instruction_at(graph, writer)
            if (copied := copied_from(instruction, register)) is not None:
                earlier = {(writer, copied)}
            elif masked and instruction.mnemonic[2:].startswith(_BIT_OPERATIONS):
                earlier = {(writer, number) for number in registers.numbers(inputs(instruction))}
            else:
                earlier = set()
                found.add(writer)
            work += earlier - seen
            seen |= earlier
    return found


def copied_from(instruction: Instruction, register: int) -> int | None:
    if instruction.mnemonic not in COPIES or instruction.extension:
        return None
    (source,) = sources_of(instruction)
    return source.number + register - instruction.operands[0].number if source.is_register else None


def address_operands(access: MemoryAccess) -> list[Operand]:
    return [operand for operand in (access.vaddr, access.saddr, access.srsrc, access.soffset) if operand]


def address_mask(instruction: Instruction) -> int:
    """The registers that the address of an access is made from."""
    access = access_of(instruction)
    assert access is not None
    return reduce(
        or_, (each.mask for each in address_operands(access)), instruction.reads & registers.M0_MASK
    )


def predecessors_of(graph: Graph, index: int) -> set[int]:
    """A block's predecessors in its own function: like loops, these step over calls."""
    return {
        index - 1 if graph.blocks[each].exit is Exit.RETURN else each
        for each in graph.blocks[index].predecessors
    }


def successors_of(graph: Graph, index: int) -> set[int]:
    block = graph.blocks[index]
    return {index + 1} if block.exit is Exit.CALL else set(block.successors)


def uses(
    graph: Graph,
    address: int,
    until: Container[int] = (),
    through: Callable[[Instruction], bool] = lambda _: True,
) -> Iterator[tuple[int, Instruction, int]]:
    """Each instruction that reads the result of the one at `address`, or a value computed from it.

    The third item is the registers in which it does. Values are not followed through memory or EXEC,
    past an address in `until`, or through an instruction that `through` refuses.
    """
    block, position = graph.locate(address)
    reached: dict[int, int] = {}
    work = [(block, position + 1, block.body.instructions[position].writes)]
    while work:
        block, start, held = work.pop()
        for offset, instruction in zip(
            block.body.offsets[start:], block.body.instructions[start:], strict=True
        ):
            read = instruction.reads & held
            held &= ~instruction.writes
            if read:
                yield block.address + offset, instruction, read
                if not reads_memory(instruction) and through(instruction):
                    held |= instruction.writes & ~_AMBIENT
            if block.address + offset in until:
                held = 0
            if not held:
                break
        for index in block.successors:
            if new := held & ~reached.get(index, 0):
                reached[index] = reached.get(index, 0) | new
                work.append((graph.blocks[index], 0, new))

"""Finds the code that a kernel can reach, by recursive descent from its entries."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from heapq import heapify, heappop, heappush

from cdna.codeobject import Kernel
from cdna.flow.graph import Block, Body, Exit, FlowError, Graph, Obstacle
from cdna.flow.origins import Origins
from cdna.flow.references import find_references
from cdna.flow.text import Text
from cdna.flow.values import ValueKind, Values, ValueSet
from cdna.isa import Flow

_NO_LIMIT = 1 << 62
_WORD = 4
_ABORT_TRAP = 2  # llvm.trap: the handler ends the dispatch, so compilers put nothing after it
_DIRECT_EXITS = {
    Flow.NEXT: Exit.FALL,
    Flow.TRAP: Exit.FALL,
    Flow.JUMP: Exit.BRANCH,
    Flow.BRANCH: Exit.CONDITIONAL,
    Flow.CALL: Exit.CALL,
    Flow.END: Exit.END,
}
_GOES_ON = (Exit.FALL, Exit.CONDITIONAL, Exit.CALL)
# Reading a member from its enum is slow.
_FALL, _CONDITIONAL, _CALL = _GOES_ON
_TRAP = Flow.TRAP


class Descent:
    """Alternates between decoding what the known edges reach and resolving indirect transfers.

    What follows a call is decoded before it is known that the callee returns. So an obstacle is only
    noted when it is met, and raised if the finished graph leads to it.
    """

    def __init__(self, text: Text, kernel: Kernel, *, stops_at_ends: bool = False) -> None:
        """With `stops_at_ends`, a path that runs past the end of a function is taken to be unreachable."""
        self._ends = sorted(each.end for each in text.code.functions if each.sized) if stops_at_ends else []
        self._text = text
        self._kernel = kernel
        self._entries = [entry for entry in (kernel.entry, kernel.preload_entry) if entry is not None]
        self._starts: list[int] = []
        self._blocks: dict[int, Block] = {}
        self._obstacles: dict[int, FlowError] = {}
        # By the address of an indirect transfer: how it leaves, and where to.
        self._indirect: dict[int, tuple[Exit, tuple[int, ...]]] = {}

    def graph(self) -> Graph:
        empty = Graph(self._kernel, (), (), frozenset(), ())
        if self._text.code.is_empty(self._kernel):
            return empty
        pending = list(self._entries)
        while True:
            self._explore(pending)
            blocks, blocked = self._link()
            if not self._indirect:
                break
            pending, unresolved = self._resolve(blocks)
            if not pending:
                blocked += unresolved
                break
        if blocked:
            if not _is_padding(blocks, blocked):
                raise min(blocked, key=lambda error: error.address)
            return empty
        entries = tuple(self._blocks[entry].index for entry in self._entries)
        functions = frozenset(each for block in blocks if block.exit is _CALL for each in block.targets)
        return Graph(self._kernel, tuple(blocks), entries, functions, find_references(self._text, blocks))

    def _explore(self, pending: list[int]) -> None:
        """Lowest address first, so that a forward branch's target is known before decoding gets there."""
        blocks, starts, text = self._blocks, self._starts, self._text
        heapify(pending)
        while pending:
            address = heappop(pending)
            if address in blocks or address in self._obstacles or (pending and pending[0] == address):
                continue
            position = bisect_right(starts, address)
            limit = starts[position] if position < len(starts) else _NO_LIMIT
            if pending and pending[0] < limit:
                limit = pending[0]
            if self._ends and (following := bisect_left(self._ends, address)) < len(self._ends):
                end = self._ends[following]
                limit = min(limit, end + _WORD if end == address else end)
            try:
                if position and address < blocks[starts[position - 1]].end:
                    self._split(blocks[starts[position - 1]], address)
                    starts.insert(position, address)
                    continue
                if address not in text or address & 3:
                    raise self._outside(address, position)
                block = blocks[address] = self._block(address, text.body(address, limit))
            except FlowError as error:
                self._obstacles[address] = error
                continue
            starts.insert(position, address)
            if block.end > limit and limit in blocks:
                self._obstacles[address] = _mid_instruction(limit)
            for target in block.targets:
                heappush(pending, target)
            if block.exit in _GOES_ON:
                heappush(pending, block.end)

    def _outside(self, address: int, position: int) -> FlowError:
        if address & 3:
            return _mid_instruction(address)
        if address in self._entries or (position and self._blocks[self._starts[position - 1]].end == address):
            return FlowError(Obstacle.RUNS_OFF_END, address, f"The code runs off its end at {address:#x}.")
        message = f"A branch or call leads to {address:#x}, which is outside the code."
        return FlowError(Obstacle.OUTSIDE_CODE, address, message)

    def _block(self, address: int, body: Body) -> Block:
        last = body.instructions[-1]
        end = address + len(body.raw)
        leaves = _DIRECT_EXITS.get(last.flow)
        targets: tuple[int, ...] = () if last.displacement is None else (end + last.displacement,)
        if (last.flow is _TRAP and last["simm16"].value == _ABORT_TRAP) or (
            self._ends and leaves is _FALL and (end in self._ends or self._is_past_end(address))
        ):
            leaves = Exit.END
        elif leaves is None:
            unresolved = Exit.CALL if last.flow is Flow.INDIRECT_CALL else Exit.JUMP
            leaves, targets = self._indirect.setdefault(end - last.size, (unresolved, ()))
        return Block(-1, address, end, body, leaves, targets)

    def _is_past_end(self, address: int) -> bool:
        """A branch to an empty last block leads to the padding after its function."""
        return address in self._ends and self._text.code.function_at(address) is None

    def _split(self, block: Block, address: int) -> None:
        offsets, instructions = block.body.offsets, block.body.instructions
        position = bisect_left(offsets, address - block.address)
        if position == len(offsets) or block.address + offsets[position] != address:
            raise _mid_instruction(address)
        intern = self._text.intern
        self._blocks[address] = self._block(address, intern(instructions[position:]))
        self._blocks[block.address] = self._block(block.address, intern(instructions[:position]))

    def _link(self) -> tuple[list[Block], list[FlowError]]:
        """Numbers and joins the blocks that the entries reach; also gives the obstacles that they reach."""
        return_sites = self._return_sites()
        edges: dict[int, tuple[int, ...]] = {}
        blocked = []
        following: tuple[int, ...]
        stack = list(self._entries)
        while stack:
            address = stack.pop()
            if address in edges:
                continue
            if address in self._obstacles:
                blocked.append(self._obstacles[address])
                continue
            block = self._blocks[address]
            if block.exit is _CONDITIONAL and block.targets[0] != block.end:
                following = (block.targets[0], block.end)
            elif block.exit is _FALL:
                following = (block.end,)
            else:
                following = block.targets + return_sites.get(address, ()) if return_sites else block.targets
            edges[address] = following
            stack.extend(following)
        index = {address: number for number, address in enumerate(sorted(edges))}
        blocks = [self._blocks[address] for address in index]
        predecessors: list[list[int]] = [[] for _ in blocks]
        for number, block in enumerate(blocks):
            block.index = number
            block.successors = tuple([index[each] for each in edges[block.address] if each in index])
            for successor in block.successors:
                predecessors[successor].append(number)
        for block, sources in zip(blocks, predecessors, strict=True):
            block.predecessors = tuple(sources)
        return blocks, blocked

    def _return_sites(self) -> dict[int, tuple[int, ...]]:
        """For each block that returns, the addresses after the calls that it may end."""
        if not self._indirect:
            return {}
        callers: dict[int, list[int]] = {}
        for block in self._blocks.values():
            if block.exit is Exit.CALL:
                for callee in block.targets:
                    callers.setdefault(callee, []).append(block.end)
        sites: dict[int, set[int]] = {}
        for callee, ends in callers.items():
            for block in self._within([callee]):
                if block.exit is Exit.RETURN:
                    sites.setdefault(block.address, set()).update(ends)
        return {address: tuple(sorted(ends)) for address, ends in sites.items()}

    def _within(self, entries: Iterable[int]) -> list[Block]:
        """The blocks that run in the same frame as `entries`: calls are stepped over, tail calls followed."""
        seen: dict[int, Block] = {}
        stack = list(entries)
        while stack:
            block = self._blocks.get(stack.pop())
            if block is None or block.address in seen:
                continue
            seen[block.address] = block
            if block.exit is not Exit.CALL:
                stack.extend(block.targets)
            if block.exit in _GOES_ON:
                stack.append(block.end)
        return list(seen.values())

    def _resolve(self, blocks: list[Block]) -> tuple[list[int], list[FlowError]]:
        """Gives indirect transfers their targets. Returns where to go on, and what stays unknown."""
        transfers = [block for block in blocks if block.last in self._indirect]
        entries = [self._blocks[entry].index for entry in self._entries if entry not in self._obstacles]
        values = Values(self._text, blocks, entries)
        top_level = {block.address for block in self._within(self._entries)}
        links = {block.body.instructions[-1]["sdst"].mask for block in blocks if block.exit is Exit.CALL}
        references = find_references(self._text, blocks)
        taken = {each.target for each in references if each.target is not None and self._is_bare(each.target)}
        callees = self._text.callable | taken
        pending, unresolved, assumed = [], [], []
        for block in transfers:
            value = self._pointer(block, values)
            try:
                leaves, targets = _classify(block, value, block.address in top_level, links, callees)
            except FlowError as error:
                unresolved.append(error)
                continue
            if block.exit is Exit.RETURN and leaves is not Exit.RETURN:
                unresolved.append(_unknown(block))
                continue
            if block.targets and leaves is Exit.RETURN:
                unresolved.append(_unknown(block))
                continue
            if value is None or value.kind is not ValueKind.ADDRESS:
                assumed.append(block)
            resolved = leaves, tuple(sorted({*targets, *block.targets}))
            if resolved != (block.exit, block.targets):
                block.exit, block.targets = self._indirect[block.last] = resolved
                pending += [block.address, *block.targets]
        if not pending:
            origins = Origins(self._text, blocks, entries, values)
            unresolved += [_unknown(block) for block in assumed if not origins.confirm(block)]
        return pending, unresolved

    def _pointer(self, block: Block, values: Values) -> ValueSet | None:
        value = values.destination(block)
        if value is None or value.kind is not ValueKind.ADDRESS or block.exit is not _CALL:
            return value
        # A function hands each caller what any caller kept in a register, such as the address of data.
        is_mixed = len({member in self._text for member in value.members}) > 1
        return None if is_mixed else value

    def _is_bare(self, address: int) -> bool:
        """Whether an address may start a function that has lost its symbol to stripping."""
        stripped = self._text.code.section(".symtab") is None
        inside = self._text.code.function_at(address)
        return stripped and address in self._text and (inside is None or not inside.sized)


def _classify(
    block: Block, value: ValueSet | None, top_level: bool, links: set[int], callees: frozenset[int]
) -> tuple[Exit, Iterable[int]]:
    transfer = block.body.instructions[-1]
    if transfer.mnemonic not in ("s_setpc_b64", "s_swappc_b64") or not transfer["src0"].is_register:
        raise _unknown(block)
    leaves = Exit.CALL if block.exit is Exit.CALL else Exit.JUMP
    if value is not None and value.kind is ValueKind.ADDRESS:
        return leaves, value.members
    if value is not None and value.kind is ValueKind.TABLE:
        raise _unknown(block)
    if leaves is Exit.JUMP:
        if top_level:
            raise _unknown(block)
        # A function that saves its return address in memory restores it to the pair that it came in.
        if (value is not None and value.kind is ValueKind.LINK) or transfer["src0"].mask in links:
            return Exit.RETURN, ()
    if not callees:
        raise _unknown(block)
    return leaves, callees


def _unknown(block: Block) -> FlowError:
    obstacle = Obstacle.UNKNOWN_CALL if block.exit is Exit.CALL else Obstacle.UNKNOWN_JUMP
    message = f"Where `{block.body.instructions[-1]}` at {block.last:#x} leads cannot be told from the code."
    return FlowError(obstacle, block.last, message)


def _mid_instruction(address: int) -> FlowError:
    message = f"A branch leads into the middle of an instruction, at {address:#x}."
    return FlowError(Obstacle.MID_INSTRUCTION, address, message)


def _is_padding(blocks: list[Block], blocked: list[FlowError]) -> bool:
    """A kernel whose body is unreachable compiles to nothing, and may come last in its section."""
    return all(error.obstacle is Obstacle.RUNS_OFF_END for error in blocked) and all(
        instruction.mnemonic == "s_nop" for block in blocks for instruction in block.body.instructions
    )

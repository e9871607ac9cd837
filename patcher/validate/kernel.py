"""Validates the copy of one kernel: its instructions, its branches, and the code inserted between them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import astuple
from functools import reduce
from itertools import groupby, islice
from operator import gt, or_

from cdna import isa
from cdna.codeobject import CodeObject, Kernel
from cdna.flow import Block, Exit, FlowError, Graph, Program
from cdna.isa import Encoding, File, Flow, Instruction, registers, wait_of
from cdna.isa.registers import MODE_MASK, describe
from patcher.manifest import Change, KernelMap
from patcher.validate import prologue
from patcher.validate.inserts import Insert, InsertEffect, Inserts, clobbers_of
from patcher.validate.layout import BadMap, InstructionMap, Words
from patcher.validate.problems import Problem, ValidationCheck
from patcher.validate.proofs import fingerprint
from patcher.validate.resources import STACK_POINTER, Usage, check_resources
from patcher.validate.stretch import Departure, Stretch, starts
from patcher.validate.terms import WORD, SymbolicState, Tag
from patcher.validate.waitstates import Seam, check_wait_states

_MOST_PROBLEMS = 20  # of one kernel
_FAULTS = (Change.REPLACED, Change.DELETED)
_GOES_ON = (Exit.FALL, Exit.CONDITIONAL, Exit.CALL)
_SCRATCH_BASE = registers.span(registers.FLAT_SCRATCH, 2)  # read by all that can reach scratch
_MOVES = ("s_mov_b32", "s_movk_i32")


class Validation:
    """Checks copies of the kernels of one original."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.target = isa.TARGETS[program.code.target]
        self.old = Words.of(program.code)
        self.trim()

    def trim(self) -> None:
        """Frees what it knows of the copies so far."""
        self.inserts = Inserts(self.target)

    def check(self, claim: KernelMap, patched: CodeObject, mutant: bool) -> list[Problem]:
        """`mutant` is what the manifest says."""
        new = Words.within(patched, range(claim.entry, claim.end))
        return list(islice(self._problems(claim, patched.kernel(claim.name), new, mutant), _MOST_PROBLEMS))

    def prove(self, claim: KernelMap, kernel: Kernel, code: bytes) -> bytes | None:
        """Checks a copy that is in no file yet, and returns its fingerprint if it is valid at any address.

        Only the checks of `s_getpc_b64` and of jumps through registers use an address, other than to
        compare it with another in the copy.
        """
        graph = self.program.graph(self.program.code.kernel(claim.name))
        if graph.references or any(
            block.targets and block.body.instructions[-1].displacement is None for block in graph.blocks
        ):
            return None
        new = Words(claim.entry, code)
        if any(self._problems(claim, kernel, new, mutant=False)) or self.inserts.used_prologue_literals:
            return None
        return fingerprint(self.program.code, claim, kernel, new) or None

    def _problems(self, claim: KernelMap, kernel: Kernel, new: Words, mutant: bool) -> Iterator[Problem]:
        try:
            graph = self.program.graph(self.program.code.kernel(claim.name))
            if not graph.blocks:
                raise BadMap(ValidationCheck.INSTRUCTIONS, "The original kernel has no code to copy.")
            layout = InstructionMap(graph, claim, self.old, new)
        except FlowError as error:
            message = f"The original cannot be followed, so no copy of it can be proved. {error}"
            yield Problem(ValidationCheck.INSTRUCTIONS, message, claim.name, site=error.address)
        except BadMap as error:
            yield Problem(error.check, str(error), claim.name, site=error.site)
        else:
            self.inserts.read(new.base, new.raw)
            yield from _Copy(self, graph, claim, layout, kernel, mutant).check()


class _Copy:
    def __init__(
        self,
        shared: Validation,
        graph: Graph,
        claim: KernelMap,
        layout: InstructionMap,
        kernel: Kernel,
        mutant: bool,
    ) -> None:
        self._shared, self._graph, self._claim, self._layout = shared, graph, claim, layout
        self._inserts, self._kernel, self._mutant = shared.inserts, kernel, mutant
        self._liveness = shared.program.liveness(graph)
        self._modes = shared.program.modes(graph)
        self._outstanding = shared.program.outstanding(graph)
        # MODE steers every vector instruction, whether or not that names it.
        self._touched = self._liveness.touched | MODE_MASK
        self._used: set[Insert] = set()
        self._replacements: dict[int, Insert] = {}
        self._faults: set[int] = set()
        self._seams: dict[int, list[Seam]] = {}
        self._usage = Usage()
        self._shifts: dict[int, int] = {}  # what was added to a scratch offset, by original address

    def check(self) -> Iterator[Problem]:
        entry = self._inserts.prologue(self._claim.entry, self._layout.prologue_end)
        yield from self._check_prologue(entry)
        yield from self._check_instructions()
        yield from self._check_frame()
        yield from self._check_transfers()
        hooked = sorted({*self._layout.hooked, *self._replacements})
        for number, indices in groupby(hooked, self._layout.block_of):
            yield from self._check_block(self._graph.blocks[number], list(indices))
        for site, each in check_wait_states(self._graph, entry.spacing, self._seams):
            needs = f"{each.required} wait states after `{each.producer}`"
            message = f"`{each.consumer}` needs {needs}, and has {each.found}."
            yield Problem(
                ValidationCheck.WAIT_STATES, message, self._claim.name, self._layout.start_of(site), site
            )
        for insert in (entry, *self._used):
            self._usage.reads |= insert.stretch.reads
            self._usage.writes |= insert.stretch.writes
            if insert.plain.scratch:
                self._usage.add_scratch(insert.plain.scratch)
        for check, message in check_resources(
            self._shared.target, self._graph.kernel, self._kernel, self._claim, self._touched, self._usage
        ):
            yield Problem(check, message, self._claim.name)

    def _problem(self, check: ValidationCheck, message: str, index: int) -> Problem:
        return Problem(
            check, message, self._claim.name, self._layout.places[index], self._layout.originals[index]
        )

    def _check_prologue(self, entry: Insert) -> Iterator[Problem]:
        first = self._graph.blocks[self._graph.entries[-1]]
        run = prologue.run(entry.stretch, self._kernel.descriptor)
        landings = {self._landing(self._claim.entry, each) for each in run.departures}
        wrong = prologue.wrong_registers(run, self._graph.kernel.descriptor)
        wrong |= prologue.resized(self._graph.kernel, self._kernel)
        wrong &= self._liveness.before(first)[0] | MODE_MASK
        message = entry.stretch.undecodable or entry.stretch.forbidden or run.defect
        if message is None:
            if self._kernel.preload_entry is not None:
                message = "With kernarg preload on, the hardware would skip the start of the prologue."
            elif landings != {self._layout.start_of(first.address)} or any(
                each.call for each in run.departures
            ):
                message = "The prologue does not lead to where the hardware entered the original."
            elif any(each.state.pending.registers for each in run.departures):
                message = "The prologue does not wait for one of its loads."
            elif wrong:
                message = f"The kernel does not start with its own {describe(wrong)}."
        if message is not None:
            yield Problem(ValidationCheck.PROLOGUE, message, self._claim.name, self._claim.entry)

    def _landing(self, base: int, departure: Departure) -> int | None:
        return None if departure.offset is None else self._layout.landing(base + departure.offset)

    def _check_instructions(self) -> Iterator[Problem]:
        """Those that are not byte for byte the original's, but for transfers."""
        layout, changes = self._layout, self._claim.changes
        if any(change in _FAULTS for change in changes.values()) and not self._mutant:
            yield Problem(
                ValidationCheck.MANIFEST, "Only a mutant may declare an injected fault.", self._claim.name
            )
        for index in layout.differing:
            change = changes.get(layout.originals[index])
            if change in _FAULTS:
                self._faults.add(index)
                self._replacements[index] = self._inserts.exact(layout.places[index], layout.afters[index])
                continue
            block = self._graph.blocks[layout.block_of(index)]
            if index + 1 == layout.firsts[block.index + 1] and block.targets:
                continue
            old = block.body.instructions[index - layout.firsts[block.index]]
            raw = self._bytes(layout.places[index], layout.afters[index])
            new = isa.decode(self._shared.target, raw) if raw else None
            if new is not None and new.raw == raw:
                if change is Change.STACK and self._usage.stack is None and (moved := _stack_move(old, new)):
                    self._usage.stack = moved
                    continue
                if change is Change.SHIFTED and _differ_in_scratch_offset(old, new):
                    self._shifts[layout.originals[index]] = new.modifier("offset") - old.modifier("offset")
                    continue
                waits = wait_of(old), wait_of(new)
                if waits[0] is not None and waits[1] is not None:
                    if any(map(gt, astuple(waits[1]), astuple(waits[0]))):
                        message = f"`{old}` has become `{new}`, so accesses may complete later."
                        yield self._problem(ValidationCheck.COMPLETION, message, index)
                    continue
            found = f"has become `{new}`" if new is not None else "is missing"
            yield self._problem(ValidationCheck.INSTRUCTIONS, f"`{old}` {found}.", index)

    def _check_frame(self) -> Iterator[Problem]:
        """The frame may move up, above the spill area, if every way into scratch moves with it."""
        start, size = self._claim.spill_area
        if not self._shifts and (start or not size):
            return
        distance = next(iter(self._shifts.values()), size)
        for address, instruction in self._graph if self._graph.registers & _SCRATCH_BASE else ():
            # A direct load adds its offset to the address in LDS as well.
            moved = self._shifts.get(address) == distance and "_lds_" not in instruction.mnemonic
            if instruction.reads & _SCRATCH_BASE and not moved:
                if self._shifts:
                    message = f"The kernel's frame has moved, and `{instruction}` has not moved with it."
                    yield Problem(ValidationCheck.SCRATCH, message, self._claim.name, site=address)
                return
        self._usage.frame_shift = distance

    def _bytes(self, start: int, stop: int) -> bytes:
        return self._inserts.text[start - self._inserts.base : stop - self._inserts.base]

    def _check_transfers(self) -> Iterator[Problem]:
        layout = self._layout
        for index in layout.before_islands:
            block = self._graph.blocks[layout.block_of(index)]
            stops = index + 1 == layout.firsts[block.index + 1] and block.exit not in _GOES_ON
            if not stops and layout.landing(layout.ends[index]) != layout.starts[index + 1]:
                yield self._problem(
                    ValidationCheck.BRANCHES, "An island does not let control through.", index
                )
        for block in layout.transfers:
            index, last = layout.firsts[block.index + 1] - 1, block.body.instructions[-1]
            if layout.afters[index] < layout.ends[index] and block.exit in (Exit.CONDITIONAL, Exit.CALL):
                yield self._problem(ValidationCheck.BRANCHES, f"Code is inserted after `{last}`.", index)
            if not block.targets or index in self._faults:
                continue
            if last.displacement is None:
                yield from self._check_dispatch(block, index)
                continue
            raw = self._bytes(layout.places[index], layout.afters[index])
            target = layout.afters[index] + 4 * int.from_bytes(raw[:2], "little", signed=True)
            if raw[2:] != last.raw[2:]:
                yield self._problem(
                    ValidationCheck.INSTRUCTIONS, f"`{last}` has become another instruction.", index
                )
            elif layout.landing(target) != layout.start_of(block.targets[0]):
                yield self._problem(
                    ValidationCheck.BRANCHES, f"`{last}` does not lead to its target's copy.", index
                )
        for reference in self._graph.references:
            yield from self._check_getpc(*self._graph.locate(reference.address))

    def _check_dispatch(self, block: Block, index: int) -> Iterator[Problem]:
        """Runs what stands for s_setpc_b64 or s_swappc_b64, once for each address that it may be given."""
        layout, last = self._layout, block.body.instructions[-1]
        place = layout.places[index]
        insert = self._replacements[index] = self._inserts.exact(place, layout.afters[index])
        stretch, pair = insert.stretch, last["src0"]
        link = last["sdst"].mask if block.exit is Exit.CALL else 0
        mode, leaving = self._modes.before(block)[-1], self._liveness.before(block)[-1]
        loading = self._outstanding.registers(block, len(block.body.sizes))
        for target in block.targets:
            states = starts(mode)
            for state in states:
                _point(state, pair.index, target)
            run = stretch.run(states, place)
            arrives = bool(run.departures) and not (stretch.undecodable or stretch.forbidden or run.defect)
            changed = 0
            for departure in run.departures:
                arrives &= self._landing(place, departure) == layout.start_of(target)
                arrives &= (departure.call.writes if departure.call else 0) == link
                arrives &= not link or _comes_back(stretch, departure.returns_to)
                changed |= _changed(departure.state, pair.index, target)
            if not arrives:
                yield self._problem(
                    ValidationCheck.BRANCHES, f"`{last}` no longer leads to the copy of {target:#x}.", index
                )
                return
            if too_soon := run.early & stretch.writes & loading & ~link:
                message = f"The code for `{last}` takes {describe(too_soon)}, which a load has yet to fill."
                yield self._problem(ValidationCheck.IN_FLIGHT, message, index)
                return
            # What only other ways to the target have written holds nothing on this one.
            live = self._liveness.before(self._graph.locate(target)[0])[0] & leaving | MODE_MASK
            if wrong := changed & live & ~link:
                yield self._problem(
                    ValidationCheck.CLOBBER, f"The code for `{last}` clobbers {describe(wrong)}.", index
                )
                return

    def _check_getpc(self, block: Block, position: int) -> Iterator[Problem]:
        layout, index = self._layout, self._layout.firsts[block.index] + position
        pair, after = block.body.instructions[position]["sdst"], layout.afters[index]
        states = starts(self._modes.before(block)[position + 1])
        for state in states:
            _point(state, pair.index, after)
        run = self._inserts.exact(after, layout.ends[index]).stretch.run(states)
        wrong = 0
        for departure in run.departures:
            wrong |= _changed(departure.state, pair.index, layout.originals[index] + 4) & pair.mask
        if wrong & self._liveness.before(block)[position + 1]:
            yield self._problem(
                ValidationCheck.ADDRESSES, "`s_getpc_b64` no longer gives the original's address.", index
            )

    def _check_block(self, block: Block, indices: list[int]) -> Iterator[Problem]:
        layout, inserts, loading = self._layout, self._inserts, self._outstanding.registers
        first = layout.firsts[block.index]
        modes = self._modes.before(block) if self._modes.any else None
        live = self._liveness.around(block, tuple([index - first for index in indices]))
        seams = self._seams[block.index] = []
        for index in indices:
            position = index - first
            before = inserts.at(layout.starts[index], layout.places[index])
            after = inserts.at(layout.afters[index], layout.ends[index])
            suspect = False
            for insert, point in ((before, position), (after, position + 1)):
                if insert is not inserts.nothing:
                    effect = insert.plain if modes is None else insert.effect(modes[point])
                    clobbers, early, defect, scratch = effect
                    too_soon = early & insert.stretch.writes & loading(block, point)
                    if insert.defect or defect or too_soon or clobbers & (live[point] | MODE_MASK):
                        suspect = True
                    if scratch:
                        self._usage.add_scratch(scratch)
                    self._used.add(insert)
                    seams.append((point, insert.spacing, False))
                if point == position and index in self._replacements:
                    self._used.add(self._replacements[index])
                    seams.append((point, self._replacements[index].spacing, True))
            if index in self._faults:
                yield from self._check_fault(block, index, live[position + 1])
            elif suspect:
                points = position, position + 1
                yield from self._check_site(
                    block,
                    index,
                    (before, after),
                    [live[at] for at in points],
                    [loading(block, at) for at in points],
                )

    def _check_site(
        self, block: Block, index: int, inserts: tuple[Insert, Insert], live: list[int], loading: list[int]
    ) -> Iterator[Problem]:
        """A site whose inserts do not each leave the kernel alone. They may still do so together."""
        position = index - self._layout.firsts[block.index]
        instruction = block.body.instructions[position]
        before, after = inserts
        modes = self._modes.before(block)[position : position + 2]
        effects: list[InsertEffect] = [before.effect(modes[0]), after.effect(modes[1])]
        defect = before.defect or after.defect or effects[0].defect or effects[1].defect
        # What the instruction itself loads is in flight whatever was waited for before it.
        too_soon = effects[1].early & after.stretch.writes & instruction.writes & loading[1]
        if after is not self._inserts.nothing and instruction.flow is Flow.NEXT and defect is None:
            *effects[:], defect = self._inserts.spanning(before, instruction, after, modes)
        if defect is not None:
            yield self._problem(ValidationCheck.PROBE, defect, index)
            return
        # `_check_getpc` checks what becomes of the result of s_getpc_b64.
        excused = instruction.writes if instruction.mnemonic == "s_getpc_b64" else 0
        wrong = effects[0].clobbers & (live[0] | (0 if instruction.flow is Flow.END else MODE_MASK))
        wrong |= effects[1].clobbers & (live[1] | MODE_MASK) & ~excused
        too_soon |= effects[0].early & (before.stretch.writes | after.stretch.writes) & loading[0]
        too_soon |= effects[1].early & after.stretch.writes & loading[1]
        if wrong:
            yield self._problem(
                ValidationCheck.CLOBBER, f"Code around `{instruction}` clobbers {describe(wrong)}.", index
            )
        if too_soon:
            message = f"Code around `{instruction}` takes {describe(too_soon)}, which a load has yet to fill."
            yield self._problem(ValidationCheck.IN_FLIGHT, message, index)

    def _check_fault(self, block: Block, index: int, live: int) -> Iterator[Problem]:
        """A declared fault may do anything with memory and with its instruction's own registers."""
        layout = self._layout
        position = index - layout.firsts[block.index]
        instruction = block.body.instructions[position]
        stretch = self._inserts.exact(layout.starts[index], layout.ends[index]).stretch
        run = stretch.run(starts(self._modes.before(block)[position]))
        own = reduce(or_, (operand.mask for operand in instruction.operands), instruction.writes)
        if stretch.undecodable or any(each.offset != stretch.size for each in run.departures):
            yield self._problem(
                ValidationCheck.PROBE, stretch.undecodable or "The injected code branches away.", index
            )
        elif wrong := clobbers_of(run) & (live | MODE_MASK) & ~own:
            yield self._problem(
                ValidationCheck.CLOBBER, f"The injected fault also clobbers {describe(wrong)}.", index
            )


def _stack_move(old: Instruction, new: Instruction) -> tuple[int, int] | None:
    """The two values, if both instructions give the stack pointer a constant."""
    for each in (old, new):
        if each.mnemonic not in _MOVES or each.writes != STACK_POINTER:
            return None
        if each.operands[-1].file not in (File.CONSTANT, File.LITERAL, File.IMMEDIATE):
            return None
    return old.operands[-1].signed, new.operands[-1].signed


def _differ_in_scratch_offset(old: Instruction, new: Instruction) -> bool:
    """Whether both are the same scratch access in all but that."""
    same = (old.mnemonic, old.operands) == (new.mnemonic, new.operands)
    return (
        same
        and old.encoding is Encoding.SCRATCH
        and {**old.modifiers, "offset": 0} == {**new.modifiers, "offset": 0}
    )


def _point(state: SymbolicState, pair: int, address: int) -> None:
    state.set(pair, (Tag.LOW, address & WORD))
    state.set(pair + 1, (Tag.HIGH, address))


def _changed(state: SymbolicState, pair: int, address: int) -> int:
    """The clobbered registers, of which a pair that holds `address` is not one."""
    intact = (state.get(pair), state.get(pair + 1)) == ((Tag.LOW, address & WORD), (Tag.HIGH, address))
    mask = registers.span(pair, 2)
    return state.clobbers & ~mask if intact else state.clobbers | mask


def _comes_back(stretch: Stretch, offset: int) -> bool:
    """Whether a callee that returns to `offset` goes straight on to the end of the stretch."""
    segment = stretch.segments.get(offset)
    if segment is None:
        return offset == stretch.size
    return segment.line.instructions[0].flow is Flow.JUMP and segment.successors == (stretch.size,)

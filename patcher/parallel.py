"""Rewrites and validates an object; a large one in several processes and little memory, to the same bytes.

A kernel is copied, proved by the validator while its analyses are at hand, and then dropped. The copies wait
in a file until they are linked. The validator then reads the final bytes, and checks in full each copy that
is not one of those that it proved.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from pathlib import Path

import msgspec

from cdna.codeobject import CodeObject, Kernel
from cdna.flow import Program
from cdna.flow.collector import collector_paused
from patcher import rewrite, validate
from patcher.emit import image
from patcher.emit.code import Emitted
from patcher.manifest import KernelMap
from patcher.probes import Instrumenter
from patcher.rewrite import Copy, Refusal, RewriteOptions, Rewritten
from patcher.spool import Spool, joined
from patcher.validate import Problem

Progress = Callable[[str, int, int], None]  # a step's name, how much of it is done, and its total

# In bytes of the kernels' code.
_LARGE = 1 << 20
_BATCH = 1 << 15
_BETWEEN_TRIMS = 1 << 18


def patch(
    code: CodeObject,
    instrumenter: Instrumenter,
    globs: Sequence[str],
    options: RewriteOptions,
    progress: Progress,
    processes: int | None = None,
    folder: Path | None = None,
    program: Program | None = None,
) -> tuple[Rewritten | Refusal, list[Problem]]:
    """What `rewrite` gives, and what the validator says of it.

    An object counts as large if `processes` is given. The data of a large one is the mapping of a temporary
    file in `folder`: read it with `spool.chunks`. `program` is this object's, for a caller that goes on
    to use the analyses of a small one.
    """
    kernels = code.select(globs)
    is_large = processes is not None or _total_size(code, kernels) >= _LARGE
    with collector_paused():
        if is_large and len(kernels) > 1 and rewrite.refusal_of(code) is None:
            return _LargeObject(code, progress, processes, folder).patch(instrumenter, kernels, options)
        program = program or Program(code)
        patching, validating = partial(progress, "patching"), partial(progress, "validating")
        answer = rewrite.rewrite(code, instrumenter, globs, options, patching, program=program)
        if isinstance(answer, Refusal) or answer.data is None:
            return answer, []
        return answer, validate.validate(code.data, answer.data, validating, program=program)


def _size(code: CodeObject, kernel: Kernel) -> int:
    return 1 + (found.size if (found := code.function_at(kernel.entry)) else 0)


def _total_size(code: CodeObject, kernels: Sequence[Kernel]) -> int:
    return sum(_size(code, kernel) for kernel in kernels)


def _batches(code: CodeObject, kernels: Sequence[Kernel]) -> list[list[Kernel]]:
    """By rising size, since instances of one template share code and tend to have like sizes."""
    batches: list[list[Kernel]] = []
    filled = _BATCH
    sized = sorted(((_size(code, kernel), kernel) for kernel in kernels), key=itemgetter(0))
    full = min(_BATCH, sum(size for size, _ in sized) // 32)
    for size, kernel in sized:
        if filled >= full:
            batches.append([])
            filled = 0
        batches[-1].append(kernel)
        filled += size
    return batches


@dataclass(frozen=True)
class _Spooled:
    """An `Emitted` whose code and map are in a file."""

    spool: Spool
    code: range
    map: range
    distances: tuple[int, ...]

    @property
    def size(self) -> int:
        return len(self.code)

    def code_at(self, address: int) -> bytearray:
        return Emitted.moved_code(self.spool.read(self.code), self.distances, address)

    def map_at(self, address: int) -> KernelMap:
        return _read_map(self.spool, self.map).moved(address)


def _read_map(spool: Spool, span: range) -> KernelMap:
    return msgspec.msgpack.decode(spool.read(span), type=KernelMap)


class _LargeObject:
    def __init__(
        self, code: CodeObject, progress: Progress, processes: int | None, folder: Path | None
    ) -> None:
        from patcher import processes as pool  # noqa: PLC0415 (start-up: only large objects fork)
        from patcher.validate.kernel import Validation  # noqa: PLC0415 (start-up: as in `validate`)

        self._code, self._progress, self._folder = code, progress, folder
        count = pool.available() if processes is None else processes
        self._answers = partial(pool.answers, processes=count, size=partial(_total_size, code))
        self._program = Program(code)
        self._validation = Validation(self._program)
        self._proofs: set[bytes] = set()
        self._analysed = 0

    def patch(
        self, instrumenter: Instrumenter, kernels: Sequence[Kernel], options: RewriteOptions
    ) -> tuple[Rewritten | Refusal, list[Problem]]:
        copies = self._copies(rewrite.Copier(self._program, instrumenter, options), kernels)
        answer = rewrite.link(self._code, instrumenter, copies, options, partial(joined, folder=self._folder))
        del copies
        if isinstance(answer, Refusal) or answer.data is None:
            return answer, []
        return answer, self._validate(answer.data)

    def _copies(self, copier: rewrite.Copier, kernels: Sequence[Kernel]) -> list[Copy]:
        def work(batch: Sequence[Kernel]) -> list[tuple[Copy, bytes | None]]:
            return [self._proved(kernel, copier.copy(kernel)) for kernel in self._in_turn(batch, copier.trim)]

        def answers() -> Iterator[list[tuple[Copy, bytes | None]]]:
            # What the first kernel loads and prepares, no process has to do again.
            yield work([batches[0].pop(0)])
            yield from self._answers(work, batches)

        batches, spool, copies = _batches(self._code, kernels), Spool(self._folder), {}
        for answer in answers():
            for copy, proof in answer:
                if isinstance(emitted := copy.emitted, Emitted):
                    spans = spool.add(emitted.code), spool.add(msgspec.msgpack.encode(emitted.map))
                    copy = replace(copy, emitted=_Spooled(spool, *spans, emitted.distances))
                copies[copy.result.name] = copy
                if proof:
                    self._proofs.add(proof)
            self._progress("patching", len(copies), len(kernels))
        return [copies[kernel.name] for kernel in kernels]

    def _in_turn(self, batch: Sequence[Kernel], *trims: Callable[[], None]) -> Iterator[Kernel]:
        """Forgets each kernel after its turn, and now and then what kernels have in common."""
        for kernel in batch:
            if self._analysed > _BETWEEN_TRIMS:
                self._analysed = 0
                for trim in (self._program.trim, self._validation.trim, *trims):
                    trim()
            known = self._program.text.decoded
            yield kernel
            self._analysed += self._program.text.decoded - known
            self._program.forget(kernel)

    def _proved(self, kernel: Kernel, copy: Copy) -> tuple[Copy, bytes | None]:
        """The copy is shown to the validator as if it came first in the patched object."""
        if not (copy.emitted and copy.descriptor):
            return copy, None
        address = image.text_address(self._code)
        claim = copy.emitted.map_at(address)
        patched = image.KernelImage(kernel, claim.entry, claim.end, copy.descriptor, copy.metadata).as_read()
        return copy, self._validation.prove(claim, patched, bytes(copy.emitted.code_at(address)))

    def _validate(self, data: bytes) -> list[Problem]:
        problems, pair = validate.check_file(self._code, data)
        if pair is None:
            return problems
        # The manifest of a large object is too large to keep beside the processes.
        spool, patched, mutant = Spool(self._folder), pair.patched, pair.manifest.mutant
        total = len(pair.manifest.kernels)
        left = {claim.name: spool.add(msgspec.msgpack.encode(claim)) for claim in pair.unproved(self._proofs)}
        del pair

        def work(batch: Sequence[Kernel]) -> dict[str, list[Problem]]:
            return {
                kernel.name: self._validation.check(_read_map(spool, left[kernel.name]), patched, mutant)
                for kernel in self._in_turn(batch)
            }

        found: dict[str, list[Problem]] = {}
        self._progress("validating", total - len(left), total)
        for answer in self._answers(work, _batches(self._code, list(map(self._code.kernel, left)))):
            found |= answer
            self._progress("validating", total - len(left) + len(found), total)
        return problems + [problem for name in left for problem in found[name]]

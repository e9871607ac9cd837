"""Lists the mutants of a code object, and makes one."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from cdna.codeobject import CodeObject
from cdna.flow import FlowError, Graph, Program
from engines.sites import sites_in
from fuzz.faults.catalogue import InjectedFault, faults_at
from patcher import transaction
from patcher.outcome import PatchRequest, Result
from patcher.probes import CannotInstrument, Hook, Instrumentation


@dataclass(frozen=True)
class Mutant:
    fault: InjectedFault
    object: str  # SHA-256 of the original
    kernel: str
    offset: int  # the address of the instruction at fault, in the original
    instruction: str

    @property
    def id(self) -> str:
        """It depends on nothing but the object, the kernel, the fault and its place."""
        return f"{self.fault}.{kernel_key(self.object, self.kernel)}.{self.offset:x}"

    @property
    def request(self) -> PatchRequest:
        """What to ask of the patcher."""
        return PatchRequest(Injection(self.id), (self.kernel,), fail_closed=True)


@dataclass(frozen=True)
class MutantList:
    mutants: tuple[Mutant, ...]
    skipped: tuple[tuple[str, str], ...]  # kernels whose code cannot be followed, and why


@dataclass(frozen=True)
class Injection:
    """The instrumenter that makes one mutant. Only that kernel's own copy of a shared function changes."""

    mutant_id: str
    trace_version: int = 0

    @property
    def name(self) -> str:
        """The manifest keeps this, so a mutant says which one it is."""
        return f"fault {self.mutant_id}"

    def instrument(self, code: CodeObject, program: Program, graph: Graph) -> Instrumentation | None:
        fault, _, place = self.mutant_id.partition(".")
        key, _, offset = place.partition(".")
        if key != kernel_key(code.sha256, graph.kernel.name):
            return None
        address, edit = int(offset, 16), None
        with suppress(KeyError):
            edit = faults_at(sites_in(program, graph), address).get(InjectedFault(fault))
        if edit is None:
            raise CannotInstrument(f"The fault {fault} does not apply at 0x{offset}.")
        return Instrumentation({at: Hook(instead=probe) for at, probe in edit.items()}, sites=1)


def kernel_key(object_hash: str, kernel: str) -> str:
    return hashlib.sha256(f"{object_hash} {kernel}".encode(errors="replace")).hexdigest()[:10]


def find_mutants(
    code: CodeObject, kernels: Sequence[str] = (), faults: Collection[InjectedFault] = ()
) -> MutantList:
    """Those of the kernels that match a glob, and of the faults; none given means all."""
    program = Program(code)
    mutants: list[Mutant] = []
    skipped = []
    for kernel in code.select(kernels):
        try:
            found = _mutants_in(program, program.graph(kernel))
            mutants += (each for each in found if not faults or each.fault in faults)
        except FlowError as error:
            skipped.append((kernel.name, str(error)))
    return MutantList(tuple(mutants), tuple(skipped))


def _mutants_in(program: Program, graph: Graph) -> Iterator[Mutant]:
    sites = sites_in(program, graph)
    for address, instruction in graph:
        for fault in faults_at(sites, address):
            yield Mutant(fault, program.code.sha256, graph.kernel.name, address, instruction.text)


def inject(code: CodeObject, mutant: Mutant) -> Result:
    """The mutant's bytes are in `data` if the outcome is `modified`."""
    return transaction.patch(code.data, mutant.request)

"""A repair, and the instrumenter that puts a set of repairs into code objects."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import cache, cached_property

import msgspec
from msgspec import Struct

from cdna.codeobject import CodeObject
from cdna.flow import Graph, Program
from cdna.isa import Instruction, Unit, Wait
from patcher.assembly import no_operations
from patcher.probes import CannotInstrument, Hook, Instrumentation, Probe


class RepairKind(StrEnum):
    """Repairs at one address are inserted in this order."""

    WAIT = "wait"
    RELEASE = "release"
    BARRIER = "barrier"
    ACQUIRE = "acquire"
    WAIT_STATES = "wait-states"
    SCOPE = "scope"


class Repair(Struct, frozen=True, array_like=True):
    """Code that goes before one instruction, or for SCOPE in place of it."""

    kind: RepairKind
    object: str  # the SHA-256 of the input object
    kernel: str
    address: int
    code: tuple[str, ...]
    protects: int  # the address of the instruction whose source line the repair belongs to


def waiting(wait: Wait) -> str:
    counters = (name for name in ("vmcnt", "lgkmcnt") if getattr(wait, name) != getattr(Wait(), name))
    return " ".join(["s_waitcnt", *(f"{name}({getattr(wait, name)})" for name in counters)])


def pausing(instruction: Instruction, wait_states: int) -> tuple[str, ...]:
    return tuple(each.text for each in no_operations(instruction.target, wait_states))


def widened(instruction: Instruction) -> str:
    """The same access or fence at agent scope."""
    bare = re.sub(r" (sc0|sc1|glc)\b", "", instruction.text)
    return f"{bare} glc" if instruction.unit is Unit.SMEM else f"{bare} sc1"


def in_order(repairs: Iterable[Repair]) -> list[Repair]:
    kinds = list(RepairKind)
    return sorted(repairs, key=lambda it: (it.object, it.kernel, it.address, kinds.index(it.kind), it.code))


@dataclass(frozen=True)
class RepairInstrumenter:
    """Its name holds all of its repairs, so a manifest or a quarantine entry says what they were."""

    encoded: str
    trace_version: int = 0

    @staticmethod
    def of(repairs: Iterable[Repair]) -> "RepairInstrumenter":
        return RepairInstrumenter(msgspec.json.encode(in_order(repairs)).decode())

    @property
    def name(self) -> str:
        return f"repair {self.encoded}"

    @cached_property
    def _places(self) -> dict[tuple[str, str], dict[int, list[Repair]]]:
        places: dict[tuple[str, str], dict[int, list[Repair]]] = {}
        for each in msgspec.json.decode(self.encoded, type=list[Repair]):
            places.setdefault((each.object, each.kernel), {}).setdefault(each.address, []).append(each)
        return places

    def instrument(self, code: CodeObject, program: Program, graph: Graph) -> Instrumentation | None:
        hooks = {}
        for address, repairs in self._places.get((code.sha256, graph.kernel.name), {}).items():
            try:
                block, position = graph.locate(address)
            except KeyError:
                raise CannotInstrument(f"There is no instruction to repair at {address:#x}.") from None
            hooks[address] = _hook(repairs, block.body.instructions[position])
        return Instrumentation(hooks) if hooks else None


def _hook(repairs: list[Repair], instruction: Instruction) -> Hook:
    """The validator proves a `before` probe harmless, so it takes a barrier only as a declared edit."""
    kinds = {each.kind for each in repairs}
    lines = [line for each in repairs for line in each.code]
    if RepairKind.SCOPE in kinds:
        return Hook(instead=_probe(*lines))
    if RepairKind.BARRIER in kinds:
        return Hook(instead=_probe(*lines, instruction.text))
    return Hook(before=_probe(*lines))


@cache
def _probe(*lines: str) -> Probe:
    return Probe("\n".join(lines))

"""What an engine declares to the patcher: which code to insert, and where. It never picks a register.

docs/internals/probes.md is the manual.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntFlag
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Protocol

import msgspec

from cdna.isa import registers

if TYPE_CHECKING:
    from cdna.codeobject import CodeObject
    from cdna.flow import Graph, Program
    from cdna.isa import Operand

GROUP = "wavesan.instrumenters"
# Instrumenters with a parameter. One named "KIND ARGUMENT" is made by calling the entry point KIND with it.
EDITS_GROUP = "wavesan.edits"


class ProbeError(Exception):
    """A probe breaks the probe ABI: a bug in its engine, never in the user's kernel."""


class UnknownInstrumenter(Exception):
    """No instrumenter has the name; the message is one sentence for the user."""


class CannotInstrument(Exception):
    """Raised by an instrumenter for a kernel that it cannot handle; the message is one sentence."""


class Clobber(IntFlag):
    """What a probe overwrites besides its own registers. The values are register sets."""

    NONE = 0
    EXEC = registers.EXEC_MASK
    VCC = registers.VCC_MASK
    SCC = registers.SCC_MASK
    M0 = registers.M0_MASK


class Tuple(msgspec.Struct, frozen=True):
    """Consecutive registers that the patcher chooses, aligned as instructions need them."""

    vector: bool
    count: int

    @property
    def alignment(self) -> int:
        if self.count == 1:
            return 1
        return 2 if self.vector or self.count == 2 else 4


def sgprs(count: int = 1) -> Tuple:
    return Tuple(False, count)


def vgprs(count: int = 1) -> Tuple:
    return Tuple(True, count)


@dataclass(frozen=True, eq=False)
class Probe:
    """Assembly over names in braces: `{t}`, one register of it `{t[1]}`, or a run `{t[2:3]}`.

    A name is a temporary, per-wave state, an operand or constant of the hook, or a built-in.
    A line `name:` is a local label, and `;` starts a comment. A probe is assembled once, however
    many sites it serves, and is known by its identity: make each probe once and keep it.
    """

    text: str
    temporaries: Mapping[str, Tuple] = field(default_factory=dict)
    clobbers: Clobber = Clobber.NONE


DELETE = Probe("")


@dataclass(frozen=True, eq=False)
class Hook:
    """What to do at one instruction. It holds no address, so one hook can serve equal instructions.

    `before` also runs when a branch leads to the instruction; `after` runs when control goes on to
    the next one, so branches take none. `instead` stands in for the instruction, as an injected fault:
    it alone may write the operands, name the instruction's registers outright, and leave loads pending.
    """

    before: Probe | None = None
    after: Probe | None = None
    instead: Probe | None = None
    # Read-only. Registers of the kernel, vector or scalar, or constants, which go in as text.
    operands: Mapping[str, Operand] = field(default_factory=dict)
    # Each is 32 bits, and must stand where the instruction takes a literal.
    constants: Mapping[str, int] = field(default_factory=dict)
    # Temporaries keep their values from `before` to `after`, where both give them the same name.
    carry: bool = False
    # Runs ahead of `before`, with registers of its own. If it branches to the label `skip`, `before` is
    # left out, and so is all that would have been saved and fetched for it.
    guard: Probe | None = None


@dataclass(frozen=True)
class Instrumentation:
    """All that an engine wants in one kernel and in the functions that it calls."""

    hooks: Mapping[int, Hook]  # by the address of the instruction
    state: Mapping[str, Tuple] = field(default_factory=dict)  # lasts the whole wave; `entry` sets it
    entry: Probe | None = None  # runs once in each wave, before the kernel's first instruction
    exit: Probe | None = None  # runs before each s_endpgm, after that instruction's own `before`
    sites: int | None = None  # how many sites to report; by default, one for each hook
    data: bytes = b""  # kept in the manifest for the engine


class Instrumenter(Protocol):
    """An engine's half that runs inside the patcher. It must be picklable."""

    @property
    def name(self) -> str:
        """The engine that the patched object will carry, and what `find_instrumenter` finds it by."""

    @property
    def trace_version(self) -> int:
        """The version of whatever the probes write; the engine refuses objects of another."""

    def instrument(self, code: CodeObject, program: Program, graph: Graph) -> Instrumentation | None:
        """What to insert in `graph.kernel`, or None to leave it as it is. May raise CannotInstrument."""


def instrumenter_names() -> list[str]:
    return sorted({point.name for point in entry_points(group=GROUP)})


def find_instrumenter(name: str | Instrumenter) -> Instrumenter:
    """Loads only installed entry points, since a name may come from someone else's quarantine entry."""
    if not isinstance(name, str):
        return name
    kind, _, argument = name.partition(" ")
    for point in entry_points(group=EDITS_GROUP if argument else GROUP, name=kind):
        instrumenter: Instrumenter = point.load()(argument) if argument else point.load()
        return instrumenter
    names = ", ".join(instrumenter_names())
    raise UnknownInstrumenter(f"There is no patching engine named {name!r}; choose from {names}.")

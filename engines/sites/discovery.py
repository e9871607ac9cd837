"""Lists the sites that a kernel can reach, and gives each its role."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from cdna.codeobject import CodeObject, Kernel
from cdna.flow import Body, Graph, Program
from cdna.isa import Flow, Instruction, MemoryAccess
from engines.sites.consumers import Consumers
from engines.sites.kernarg import kernarg_loads
from engines.sites.roles import inferred_roles, volatile_data
from engines.sites.site import Class, Role, Site, SiteSpace, classify
from engines.sites.updates import Updates

# The offset and the other fields of each of a body's sites, and whether it ends in a trap.
_Contents = tuple[Sequence[tuple[int, Instruction, Class, SiteSpace, Role, MemoryAccess | None]], bool]

_new = tuple.__new__  # Site(...) takes twice as long
_UNWATCHED = frozenset({Class.WAIT, Class.COUNTED})
_FLAGS = frozenset({Role.FLAG, Role.POLL})
_ARGUMENT_POINTERS = ("kernarg_segment_ptr", "dispatch_ptr")


@dataclass(frozen=True, eq=False)
class Sites:
    """The sites of one kernel and the functions that it calls. The sets hold addresses."""

    program: Program
    graph: Graph
    at: Mapping[int, Site]  # in address order
    traps: tuple[int, ...]  # no sites, but places where a wave may stop for good

    def __iter__(self) -> Iterator[Site]:
        return iter(self.at.values())

    @cached_property
    def in_block(self) -> list[list[Site]]:
        """The sites of each block, by its index."""
        blocks, index = self.graph.blocks, 0
        found: list[list[Site]] = [[] for _ in blocks]
        for site in self:
            while site.address >= blocks[index].end:
                index += 1
            found[index].append(site)
        return found

    @cached_property
    def watched(self) -> frozenset[int]:
        """What coverage counts: every site but waits and what merely takes a place in a counter."""
        return frozenset([site.address for site in self if site.kind not in _UNWATCHED])

    @cached_property
    def updates(self) -> Updates:
        return Updates(self.graph, self.at)

    @cached_property
    def kernarg_loads(self) -> frozenset[int]:
        return self._with_role(Role.KERNARG)

    @cached_property
    def polls(self) -> frozenset[int]:
        return self._with_role(Role.POLL)

    @cached_property
    def seeds(self) -> frozenset[int]:
        return self._with_role(Role.SEED)

    @cached_property
    def volatile(self) -> frozenset[int]:
        """The accesses whose scope bits come from `volatile`, but for the loads that act as flags."""
        return frozenset(volatile_data(self.graph, self.at))

    @cached_property
    def unclassified(self) -> frozenset[int]:
        """Sites whose effect on memory is unknown; `at[address].instruction` names each."""
        kind = Class.UNCLASSIFIED
        return frozenset([site.address for site in self if site.kind is kind])

    @cached_property
    def synchronizing(self) -> frozenset[int]:
        """The accesses whose order matters: those of flags, in a space where a wave can learn from one."""
        flags = [site for site in self if site.role in _FLAGS]
        listeners = [site for site in flags if site.observes or site.compares]
        in_lds = [site for site in listeners if site.may_touch_lds]
        found: list[Site] = []
        if any(site.may_touch_global for site in listeners):
            found += (site for site in flags if site.may_touch_global)
        if in_lds:
            found += (site for site in flags if site.may_touch_lds)
        if any(site.role is Role.POLL or site.kind is Class.LOAD for site in in_lds):
            # The write that a poll waits for looks like any other.
            found += (site for site in self if site.kind is Class.STORE and site.may_touch_lds)
        return frozenset(site.address for site in found)

    @cached_property
    def consumers(self) -> Consumers:
        """The stores that take each load's value. This needs liveness, so ask only about a conflict."""
        return Consumers(self.program, self.graph, self.at)

    @cached_property
    def writes(self) -> tuple[int, ...]:
        """The stores and atomics, in address order."""
        return tuple(site.address for site in self if site.kind in (Class.STORE, Class.ATOMIC))

    def _with_role(self, role: Role) -> frozenset[int]:
        return frozenset([site.address for site in self if site.role is role])


def discover(code: CodeObject, kernel: Kernel, program: Program | None = None) -> Sites:
    """Raises FlowError if the code cannot be followed. Share a `program` among the kernels of one object."""
    program = program or Program(code)
    return sites_in(program, program.graph(kernel))


def sites_in(program: Program, graph: Graph) -> Sites:
    known: dict[Body, _Contents] = program.cache("sites")
    sites: dict[int, Site] = {}
    traps: list[int] = []
    for block in graph.blocks:
        found, has_trap = known.get(block.body) or known.setdefault(block.body, _contents(block.body))
        for offset, instruction, kind, space, role, access in found:
            address = block.address + offset
            sites[address] = _new(Site, (address, instruction, kind, space, role, access))
        if has_trap:
            traps.append(block.last)
    initial = graph.kernel.descriptor.user_sgprs
    pointers = tuple(initial[name].start for name in _ARGUMENT_POINTERS if name in initial)
    for address in kernarg_loads(graph, pointers):
        sites[address] = sites[address]._replace(role=Role.KERNARG)
    for address, role in inferred_roles(program, graph, sites).items():
        sites[address] = sites[address]._replace(role=role)
    return Sites(program, graph, sites, tuple(traps))


def _contents(body: Body) -> _Contents:
    placed = [(body.offsets[position], body.instructions[position]) for position in body.stops]
    found = [(offset, each, *description) for offset, each in placed if (description := classify(each))]
    return found, body.instructions[-1].flow is Flow.TRAP

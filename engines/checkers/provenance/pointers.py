"""Resolves the roots of an access to the memory that they point into, for one dispatch."""

from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property

from cdna.codeobject import CodeObject, names
from cdna.device import Allocation
from cdna.emulator.observer import RunningDispatch
from engines.checkers.original import original_kernel
from engines.checkers.provenance.roots import Root, RootKind, roots_of


def variables_of(code: CodeObject, image: int = 0) -> list[Allocation]:
    """The `__device__` and `__constant__` variables of an object that is loaded at `image`, in order."""
    symbols = {each.address: each for each in code.variables if not each.name.startswith("__hip_cuid")}
    return [
        Allocation(image + address, each.size, names.demangle(each.name))
        for address, each in sorted(symbols.items())
    ]


def holds(allocation: Allocation, address: int) -> bool:
    return 0 <= address - allocation.address < allocation.size


def nearest(allocations: Iterable[Allocation], address: int) -> Allocation | None:
    def distance(each: Allocation) -> int:
        return max(each.address - address, address - each.address - each.size)

    return min(allocations, key=distance, default=None)


class Pointers:
    def __init__(self, run: RunningDispatch) -> None:
        self._run, self.image = run, int(run.dispatch.image)
        self._kernel = original_kernel(run.program)
        self._roots = roots_of(self._kernel.sites) if self._kernel else {}
        self._arguments: dict[int, list[Allocation]] = {}

    @cached_property
    def _variables(self) -> list[Allocation]:
        return variables_of(self._run.program.code, self.image)

    def roots(self, running: int) -> tuple[Root, ...]:
        """Those of the access that runs at an address; none if they are not all known."""
        site = self._kernel.site_at(running) if self._kernel else None
        return self._roots.get(site.address, ()) if site else ()

    def running(self, original: int) -> int:
        return self._kernel.running(original) if self._kernel else original

    def variable_at(self, address: int) -> Allocation | None:
        index = bisect_right(self._variables, address, key=lambda each: each.address) - 1
        return self._variables[index] if index >= 0 and holds(self._variables[index], address) else None

    def owner(self, address: int) -> Allocation | None:
        """The variable that holds an address, or else the allocation."""
        block = self._run.memory.find(address)
        if block and block.allocation.address == self.image:
            return self.variable_at(address) or block.allocation
        return block.allocation if block else None

    def of_argument(self, offset: int) -> list[Allocation]:
        """What an argument points into or to the end of, or else lies near; nothing if it is no pointer."""
        if offset not in self._arguments:
            value = int.from_bytes(self._run.launch.kernarg[offset : offset + 8], "little")
            found = [self.owner(value) or self._run.memory.nearest(value), self.owner(value - 1)]
            self._arguments[offset] = [each for each in dict.fromkeys(found) if each]
        return self._arguments[offset]

    def is_hidden(self, root: Root) -> bool:
        """Whether it is an argument that the device fills in, whose value the launch does not have."""
        hidden = self._run.launch.kernel.hidden_args
        return root.kind is RootKind.ARGUMENT and any(each.offset == root.at for each in hidden)

    def is_ambiguous(self, root: Root) -> bool:
        """Whether the kernel makes a constant more than once, and so perhaps for two variables."""
        references = self._kernel.sites.graph.references if self._kernel else ()
        return sum(each.target == root.at for each in references) > 1

    def source_of(self, running: int, address: int) -> Allocation | None:
        """The allocation that a stray address was derived from, as far as the code tells."""
        roots = self.roots(running)
        arguments = (root.at for root in roots if root.kind is RootKind.ARGUMENT)
        sources = [each for offset in arguments for each in self.of_argument(offset)[:1]]
        constants = (self.image + root.at for root in roots if root.kind is RootKind.CONSTANT)
        sources += filter(None, map(self.variable_at, constants))
        if any(root.kind is RootKind.LOADED for root in roots):
            sources += filter(None, [self._run.memory.nearest(address)])
        return nearest(sources, address)

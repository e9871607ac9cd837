"""Gives a checker the static analysis of the kernel that runs, or of its original if it carries probes."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

from cdna.emulator.observer import KernelCode
from cdna.flow import FlowError
from engines.analysis import shared_original, shared_program, shared_sites
from engines.locations import manifest_of
from engines.sites import Site, Sites
from patcher.manifest import KernelMap


@dataclass(frozen=True)
class OriginalKernel:
    sites: Sites
    layout: KernelMap | None  # None if the kernel runs as it is

    def site_at(self, running: int) -> Site | None:
        """The site that runs at an address; None for an instruction of a probe."""
        original = self.layout.original_of(running) if self.layout else running
        return self.sites.at.get(original) if self.running(original) == running else None

    def running(self, original: int) -> int:
        return self.layout.place_of(original) if self.layout else original


_known: WeakKeyDictionary[KernelCode, OriginalKernel | None] = WeakKeyDictionary()


def original_kernel(program: KernelCode) -> OriginalKernel | None:
    """None if the kernel's code cannot be followed."""
    if program not in _known:
        code, name, manifest = program.code, program.kernel.name, manifest_of(program.code)
        layout = manifest.kernel(name) if manifest and not manifest.mutant else None
        analysed = shared_original(code, manifest) if manifest and layout else shared_program(code)
        try:
            _known[program] = OriginalKernel(shared_sites(analysed, name), layout)
        except FlowError:
            _known[program] = None
    return _known[program]

"""Allocates registers for one kernel's probes, and grows its descriptor to provide them."""

from __future__ import annotations

from functools import cache

from cdna.codeobject import Descriptor, Kernel
from cdna.isa import Target, registers
from cdna.isa.registers import AGPR0, VGPR0, span
from patcher.manifest import RegisterSource
from patcher.refusals import CannotPatch, Reason

# VCC, XNACK_MASK and FLAT_SCRATCH count against a wave's SGPRs.
SPECIAL_SGPRS = 6
_ACCUM_GRANULE = 4


class RegisterPool:
    """Hands out registers, from the kernel's own allocation while it can, and then from a larger one."""

    def __init__(
        self, target: Target, kernel: Kernel, touched: int, force: RegisterSource | None, by_row: bool
    ) -> None:
        """`by_row` is for a kernel whose accum_offset cannot move, and leaves its probes too few VGPRs.

        The first 256 rows of the register file are then handed out as VGPRs, and only the rest as AGPRs.
        """
        self.force = force
        self.touched = touched
        self._target = target
        self._descriptor = descriptor = kernel.descriptor
        self._limit = max(descriptor.vector_registers, _vector_limit(target, kernel))
        # v[accum_offset + i] is a[i], so a kernel that can reach one by that name fixes the offset.
        self.aliased = registers.vgprs_used(touched) > descriptor.accum_offset
        self._by_row = by_row and self.aliased
        self._scalars = max(descriptor.sgprs - SPECIAL_SGPRS, registers.sgprs_used(touched))
        self._scalars = min(self._scalars, target.sgprs)
        self._original = self._allocated_masks()
        self.taken = 0
        self._pools_by_now: dict[int, tuple[int, int]] = {}

    def take(self, file: int, count: int, alignment: int, busy: int, *, grow: bool = True) -> int | None:
        """The first of some registers that are not `busy`; None if there are none."""
        allocated, possible = self._pools(file)
        if self.force is RegisterSource.GROWN and grow:
            busy |= self._original
        free = allocated ^ allocated & busy
        # Registers that the kernel never uses are free at every site, so that sites can share a choice.
        starts = _starts(free ^ free & self.touched, count, alignment) or _starts(free, count, alignment)
        if starts:
            first = starts.bit_length() - 1
        elif grow and (starts := _starts(possible & ~busy, count, alignment)):
            first = (starts & -starts).bit_length() - 1
        else:
            return None
        mask = (1 << count) - 1 << first
        if mask & self.taken != mask:
            self.keep(mask)
        return first

    def keep(self, mask: int) -> None:
        """Takes these very registers."""
        if mask & ~self.taken:
            self.taken, self._pools_by_now = self.taken | mask, {}

    def give_back(self, mask: int) -> None:
        self.taken, self._pools_by_now = self.taken & ~mask, {}

    def victim(self, file: int, count: int, alignment: int, blocked: int) -> int | None:
        """Registers to spill: the kernel's own if they will do, which makes a forced source a real test."""
        starts = _starts(self._pools(file)[0] & self.touched & ~blocked, count, alignment)
        if starts:
            return starts.bit_length() - 1
        return self.take(file, count, alignment, blocked)

    def is_original(self, mask: int) -> bool:
        return bool(mask & self._original)

    def descriptor(self, base: Descriptor) -> Descriptor:
        """`base` with room for all that was taken, and never less than it had."""
        if self.taken & registers.ALL_AGPRS and base.accum_offset > base.vector_registers:
            raise CannotPatch(Reason.ACCUM_OFFSET, offset=base.accum_offset, count=base.vector_registers)
        vgprs, agprs = self._vector_counts()
        scalars = registers.sgprs_used(self.taken) + SPECIAL_SGPRS
        if self.aliased:
            vgprs = base.accum_offset
        grown = base.with_registers(vgprs=vgprs, agprs=agprs, sgprs=scalars)
        fields = ("accum_offset", "workitem_vgpr_count", "wavefront_sgpr_count")
        names = [f"granulated_{field}" for field in fields]
        if not self.taken & registers.ALL_VECTORS & ~self._original:
            names = names[2:]
        grown = base.replaced(**{name: max(getattr(base, name), getattr(grown, name)) for name in names})
        if grown.vector_registers > self._limit:
            raise CannotPatch(Reason.OCCUPANCY, count=base.vector_registers)
        return grown

    def _vector_counts(self) -> tuple[int, int]:
        """VGPRs below the AGPRs, and AGPRs in use."""
        used, own = self.taken | self.touched, self._descriptor.vgprs
        vgprs = own if self.aliased else max(own, _rounded_up(registers.vgprs_used(used), _ACCUM_GRANULE))
        beyond = registers.vgprs_used(self.taken) - own if self._by_row else 0
        return vgprs, max(beyond, registers.agprs_used(used))

    def _allocated_masks(self) -> int:
        descriptor = self._descriptor
        vgprs = min(descriptor.vector_registers, self._target.vgprs) if self._by_row else descriptor.vgprs
        return span(0, self._scalars) | span(VGPR0, vgprs) | span(AGPR0, descriptor.agprs)

    def _pools(self, file: int) -> tuple[int, int]:
        """The registers of a file that the wave has by now, and those that it could have."""
        return self._pools_by_now.get(file) or self._pools_by_now.setdefault(file, self._find_pools(file))

    def _find_pools(self, file: int) -> tuple[int, int]:
        target = self._target
        if file == 0:
            return span(0, max(self._scalars, registers.sgprs_used(self.taken))), span(0, target.sgprs)
        vgprs, agprs = self._vector_counts()
        if self._by_row:
            rows = max(self._descriptor.vector_registers, vgprs + agprs)
            return self._rows(file, min(rows, self._limit)), self._rows(file, self._limit)
        if file == VGPR0:
            most = vgprs if self.aliased else (self._limit - agprs) // _ACCUM_GRANULE * _ACCUM_GRANULE
            return span(VGPR0, vgprs), span(VGPR0, max(0, min(most, target.vgprs)))
        allocated = max(agprs, self._descriptor.vector_registers - vgprs)
        most = max(0, self._limit - vgprs)
        return span(AGPR0, min(allocated, target.vgprs)), span(AGPR0, min(most, target.vgprs))

    def _rows(self, file: int, count: int) -> int:
        """Those of the first `count` rows of the register file that are handed out under a file's names."""
        offset, nameable = self._descriptor.accum_offset, self._target.vgprs
        if file == AGPR0:
            return span(AGPR0, max(0, min(count - offset, nameable))) & ~span(AGPR0, nameable - offset)
        # Liveness knows no second name for an AGPR that the kernel names beyond its descriptor.
        stray = (self.touched & ~span(0, AGPR0 + self._descriptor.agprs)) >> AGPR0 << VGPR0 + offset
        return span(VGPR0, min(count, nameable)) & ~stray


def _vector_limit(target: Target, kernel: Kernel) -> int:
    """The most vector registers that leave room on one compute unit for the largest workgroup."""
    size = min(
        kernel.metadata.max_flat_workgroup_size or target.max_workgroup_size, target.max_workgroup_size
    )
    waves_per_simd = -(-size // (target.wave_size * target.simds))
    return target.vector_registers // waves_per_simd // target.vgpr_granule * target.vgpr_granule


def _starts(free: int, count: int, alignment: int) -> int:
    """The registers at which `count` free ones begin."""
    if not free or count == alignment == 1:
        return free
    starts = free & _multiples(alignment)
    for step in range(1, count):
        starts &= free >> step
    return starts


@cache
def _multiples(alignment: int) -> int:
    return sum(1 << number for number in range(0, registers.COUNT, alignment))


def _rounded_up(value: int, granule: int) -> int:
    return value + -value % granule

"""Checks a copy's registers and scratch against its descriptor, and that against the metadata."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from cdna.codeobject import Kernel
from cdna.codeobject.descriptor import LAYOUT
from cdna.flow import with_aliases
from cdna.isa import Target, registers
from patcher.manifest import KernelMap
from patcher.validate.problems import ValidationCheck

STACK_POINTER = registers.sgpr_mask(32)  # in LLVM's calling convention

_RESERVED_SGPRS = 6  # VCC, XNACK_MASK and FLAT_SCRATCH lie at the top of a wave's allocation
_MAY_GROW = (
    "granulated_workitem_vgpr_count",
    "granulated_wavefront_sgpr_count",
    "private_segment_fixed_size",
    "enable_private_segment",
)
# The proof of the prologue covers the fields that say which registers a wave starts with.
_CHECKED_ELSEWHERE = (
    *("kernel_code_entry_byte_offset", "granulated_accum_offset"),
    *("user_sgpr_count", "enable_sgpr_", "enable_vgpr_workitem_id", "kernarg_preload_"),
)

Fault = tuple[ValidationCheck, str]


@dataclass
class Usage:
    """What all the code inserted in one kernel uses."""

    reads: int = 0
    writes: int = 0
    scratch: range = range(0)  # from the lowest byte to the highest
    stack: tuple[int, int] | None = None  # where the stack started, and starts now, if it was moved
    frame_shift: int | None = None  # what was added to every access to the kernel's scratch, if anything

    def add_scratch(self, span: range) -> None:
        known = self.scratch or span
        self.scratch = range(min(known.start, span.start), max(known.stop, span.stop))


def check_resources(
    target: Target, old: Kernel, new: Kernel, claim: KernelMap, touched: int, usage: Usage
) -> Iterator[Fault]:
    """`touched` holds every register that the original may use."""
    yield from _descriptor(old, new, claim)
    yield from _registers(old, new, claim, touched, usage)
    yield from _occupancy(target, old, new)
    yield from _scratch(old, new, claim, touched, usage)
    if new.has_metadata:
        yield from _metadata(old, new, touched, usage)


def _descriptor(old: Kernel, new: Kernel, claim: KernelMap) -> Iterator[Fault]:
    if new.entry != claim.entry:
        yield (
            ValidationCheck.DESCRIPTOR,
            f"The descriptor enters at {new.entry:#x}, which is not the copy's start.",
        )
    for name in (*LAYOUT, "reserved"):
        before, after = getattr(old.descriptor, name), getattr(new.descriptor, name)
        if (
            before != after
            and not name.startswith(_CHECKED_ELSEWHERE)
            and (name not in _MAY_GROW or after < before)
        ):
            yield ValidationCheck.DESCRIPTOR, f"The descriptor's {name} went from {before} to {after}."
    asked = sum(map(len, new.descriptor.user_sgprs.values()))
    if (
        new.descriptor.user_sgprs != old.descriptor.user_sgprs
        and not asked <= new.descriptor.user_sgpr_count <= 16
    ):
        yield (
            ValidationCheck.DESCRIPTOR,
            f"The descriptor asks for {asked} user SGPRs, which its count does not allow.",
        )


def _registers(old: Kernel, new: Kernel, claim: KernelMap, touched: int, usage: Usage) -> Iterator[Fault]:
    before, after = old.descriptor, new.descriptor
    allocated = registers.ALL_REGISTERS & ~registers.ALL_SGPRS & ~registers.ALL_VECTORS
    allocated |= registers.sgpr_mask(0, after.sgprs - _RESERVED_SGPRS)
    allocated |= registers.vgpr_mask(0, after.vgprs) | registers.agpr_mask(0, after.agprs)
    # A hand-written descriptor may understate its SGPRs; what the kernel itself uses is no new risk.
    allocated |= registers.sgpr_mask(0, registers.sgprs_used(touched))
    # A kernel may reach its AGPRs as the VGPRs past accum_offset.
    allocated |= touched & registers.ALL_VGPRS & registers.vgpr_mask(0, after.vector_registers)
    if registers.vgprs_used(touched) > before.accum_offset:
        # So may its probes, where nothing uses the same register under its other name.
        as_agprs = (touched | usage.reads | usage.writes) & registers.ALL_AGPRS
        allocated |= registers.vgpr_mask(0, min(after.vector_registers, 256)) & ~with_aliases(as_agprs, after)
    if twice := with_aliases(usage.writes & registers.ALL_AGPRS, after) & usage.writes & registers.ALL_VGPRS:
        yield ValidationCheck.REGISTERS, f"Inserted code writes {registers.describe(twice)} under two names."
    beyond = (usage.writes | usage.reads & ~touched) & ~allocated
    if beyond:
        yield (
            ValidationCheck.REGISTERS,
            f"Inserted code uses {registers.describe(beyond)}, beyond the descriptor's.",
        )
    if after.vgprs < before.vgprs or after.agprs < min(before.agprs, registers.agprs_used(touched)):
        yield (
            ValidationCheck.REGISTERS,
            "The descriptor no longer has all the vector registers that the kernel uses.",
        )
    if after.accum_offset != before.accum_offset and registers.vgprs_used(touched) > before.accum_offset:
        yield ValidationCheck.REGISTERS, "accum_offset has moved under a kernel that reaches AGPRs as VGPRs."
    for home in claim.homes:
        if home.register is None:
            continue
        count = home.count if home.lane is None else 1
        if not 0 <= home.register <= home.register + count <= registers.COUNT:
            yield ValidationCheck.MANIFEST, f"The home of per-wave state {home.name!r} is no register."
        elif registers.span(home.register, count) & touched:
            yield (
                ValidationCheck.REGISTERS,
                f"Per-wave state {home.name!r} lives in a register that the kernel uses.",
            )


def _occupancy(target: Target, old: Kernel, new: Kernel) -> Iterator[Fault]:
    size = min(old.metadata.max_flat_workgroup_size, target.max_workgroup_size)
    if old.metadata.reqd_workgroup_size and all(old.metadata.reqd_workgroup_size):
        x, y, z = old.metadata.reqd_workgroup_size
        size = min(size, x * y * z)
    wanted = max(1, -(-size // (target.wave_size * target.simds)))
    before, after = (target.vector_registers // kernel.descriptor.vector_registers for kernel in (old, new))
    if after < min(wanted, before):
        count = new.descriptor.vector_registers
        yield (
            ValidationCheck.OCCUPANCY,
            f"With {count} vector registers, the largest workgroup no longer fits.",
        )


def _scratch(old: Kernel, new: Kernel, claim: KernelMap, touched: int, usage: Usage) -> Iterator[Fault]:
    frame, total = old.descriptor.private_segment_fixed_size, new.descriptor.private_segment_fixed_size
    start, size = claim.spill_area
    if usage.stack is not None and not 0 <= usage.stack[1] - usage.stack[0] <= total - frame:
        yield ValidationCheck.SCRATCH, "The stack was moved by more than the private segment grew."
    if usage.frame_shift is not None and not 0 <= usage.frame_shift <= total - frame:
        yield ValidationCheck.SCRATCH, "The frame was moved by more than the private segment grew."
    if not usage.scratch:
        return
    if not start <= usage.scratch.start <= usage.scratch.stop <= start + size:
        yield ValidationCheck.SCRATCH, "Inserted code uses scratch outside the spill area."
    if not new.descriptor.enable_private_segment or start + size > total:
        yield ValidationCheck.SCRATCH, "The descriptor does not provide the spill area."
    if usage.frame_shift is not None:
        if start + size > usage.frame_shift:
            yield ValidationCheck.SCRATCH, "The spill area does not lie below the kernel's frame."
    elif usage.stack is not None:
        if not usage.stack[0] <= start <= start + size <= usage.stack[1]:
            yield (
                ValidationCheck.SCRATCH,
                "The spill area does not lie between the kernel's frame and its stack.",
            )
    elif (old.descriptor.uses_dynamic_stack or old.metadata.uses_dynamic_stack) and touched & STACK_POINTER:
        yield ValidationCheck.SCRATCH, "The kernel's dynamic stack can grow into the spill area."
    elif start < frame:
        yield ValidationCheck.SCRATCH, "The spill area overlaps the kernel's frame."


def _metadata(old: Kernel, new: Kernel, touched: int, usage: Usage) -> Iterator[Fault]:
    """A runtime sizes scratch by the metadata. Counts that were wrong already need only get no worse."""
    descriptor, metadata = new.descriptor, new.metadata
    scratch = old.metadata.private_segment_fixed_size
    if descriptor.private_segment_fixed_size != old.descriptor.private_segment_fixed_size:
        scratch = max(scratch, descriptor.private_segment_fixed_size)
    if metadata.private_segment_fixed_size != scratch:
        yield (
            ValidationCheck.METADATA,
            f"The metadata's private segment is not the descriptor's {scratch} bytes.",
        )
    added = usage.writes & ~touched
    agprs = registers.agprs_used(added)
    vectors = descriptor.accum_offset + agprs if agprs else registers.vgprs_used(added)
    for name, needed, allocated in (
        ("sgpr_count", registers.sgprs_used(added), descriptor.sgprs),
        ("vgpr_count", vectors, descriptor.vector_registers),
        ("agpr_count", agprs, descriptor.agprs),
    ):
        before, after = getattr(old.metadata, name), getattr(metadata, name)
        if not max(before, min(needed, allocated)) <= after <= max(before, allocated):
            yield (
                ValidationCheck.METADATA,
                f"The metadata's .{name} of {after} fits neither the code nor the descriptor.",
            )

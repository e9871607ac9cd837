"""The 64-byte kernel descriptor of gfx942 and gfx950: one table that decodes, encodes and explains it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import Any

DESCRIPTOR_SIZE = 64
# Firmware that preloads kernel arguments enters this many bytes past the entry.
PRELOAD_PROLOGUE = 256

_RSRC3, _RSRC1, _RSRC2, _PROPERTIES, _PRELOAD = 44, 48, 52, 56, 58
_REGISTER_GRANULE = 8
_ACCUM_GRANULE = 4


def _bits(byte: int, bit: int, width: int, *, signed: bool = False) -> Any:
    return field(default=0, metadata={"layout": (byte * 8 + bit, width, signed)})


@dataclass(frozen=True)
class Descriptor:
    """Fields hold their encoded values, under LLVM's names. Change them with `replaced`."""

    group_segment_fixed_size: int = _bits(0, 0, 32)
    private_segment_fixed_size: int = _bits(4, 0, 32)
    kernarg_size: int = _bits(8, 0, 32)
    kernel_code_entry_byte_offset: int = _bits(16, 0, 64, signed=True)  # from the descriptor's address

    granulated_accum_offset: int = _bits(_RSRC3, 0, 6)
    tg_split: int = _bits(_RSRC3, 16, 1)

    granulated_workitem_vgpr_count: int = _bits(_RSRC1, 0, 6)
    granulated_wavefront_sgpr_count: int = _bits(_RSRC1, 6, 4)
    priority: int = _bits(_RSRC1, 10, 2)
    float_round_mode_32: int = _bits(_RSRC1, 12, 2)
    float_round_mode_16_64: int = _bits(_RSRC1, 14, 2)
    float_denorm_mode_32: int = _bits(_RSRC1, 16, 2)
    float_denorm_mode_16_64: int = _bits(_RSRC1, 18, 2)
    priv: int = _bits(_RSRC1, 20, 1)
    enable_dx10_clamp: int = _bits(_RSRC1, 21, 1)
    debug_mode: int = _bits(_RSRC1, 22, 1)
    enable_ieee_mode: int = _bits(_RSRC1, 23, 1)
    bulky: int = _bits(_RSRC1, 24, 1)
    cdbg_user: int = _bits(_RSRC1, 25, 1)
    fp16_overflow: int = _bits(_RSRC1, 26, 1)

    enable_private_segment: int = _bits(_RSRC2, 0, 1)
    user_sgpr_count: int = _bits(_RSRC2, 1, 5)
    enable_trap_handler: int = _bits(_RSRC2, 6, 1)
    enable_sgpr_workgroup_id_x: int = _bits(_RSRC2, 7, 1)
    enable_sgpr_workgroup_id_y: int = _bits(_RSRC2, 8, 1)
    enable_sgpr_workgroup_id_z: int = _bits(_RSRC2, 9, 1)
    enable_sgpr_workgroup_info: int = _bits(_RSRC2, 10, 1)
    enable_vgpr_workitem_id: int = _bits(_RSRC2, 11, 2)  # 0: x; 1: x and y; 2: all; 10 bits each in v0
    enable_exception_address_watch: int = _bits(_RSRC2, 13, 1)
    enable_exception_memory: int = _bits(_RSRC2, 14, 1)
    granulated_lds_size: int = _bits(_RSRC2, 15, 9)
    enable_exceptions: int = _bits(_RSRC2, 24, 7)

    enable_sgpr_private_segment_buffer: int = _bits(_PROPERTIES, 0, 1)
    enable_sgpr_dispatch_ptr: int = _bits(_PROPERTIES, 1, 1)
    enable_sgpr_queue_ptr: int = _bits(_PROPERTIES, 2, 1)
    enable_sgpr_kernarg_segment_ptr: int = _bits(_PROPERTIES, 3, 1)
    enable_sgpr_dispatch_id: int = _bits(_PROPERTIES, 4, 1)
    enable_sgpr_flat_scratch_init: int = _bits(_PROPERTIES, 5, 1)
    enable_sgpr_private_segment_size: int = _bits(_PROPERTIES, 6, 1)
    enable_wavefront_size32: int = _bits(_PROPERTIES, 10, 1)
    uses_dynamic_stack: int = _bits(_PROPERTIES, 11, 1)

    kernarg_preload_length: int = _bits(_PRELOAD, 0, 7)  # in dwords
    kernarg_preload_offset: int = _bits(_PRELOAD, 7, 9)  # in dwords

    reserved: int = 0  # all other bits, in place, so that encoding gives back what was decoded

    @classmethod
    @lru_cache(maxsize=256)  # an object's original and its patched copy are read many times
    def decode(cls, data: bytes) -> Descriptor:
        whole = int.from_bytes(data[:DESCRIPTOR_SIZE], "little")
        values = {"reserved": whole & ~_NAMED_BITS}
        for name, (start, width, signed) in LAYOUT.items():
            value = whole >> start & (1 << width) - 1
            values[name] = value - (1 << width) if signed and value >> width - 1 else value
        return cls._of(values)

    @classmethod
    def _of(cls, values: dict[str, int]) -> Descriptor:
        """The constructor of a frozen class takes ten times as long."""
        descriptor = object.__new__(cls)
        vars(descriptor).update(values)
        return descriptor

    def replaced(self, **changes: int) -> Descriptor:
        """As `dataclasses.replace`."""
        values = dict(zip(_FIELDS, _values_of(self), strict=True)) | changes
        if len(values) != len(_FIELDS):
            raise TypeError(f"a descriptor has no field {min(changes.keys() - set(_FIELDS))}")
        return self._of(values)

    def encode(self) -> bytes:
        """The 64 bytes. Raises ValueError if a field's value does not fit."""
        whole = self.reserved
        for name, (start, width, signed) in LAYOUT.items():
            value = getattr(self, name)
            lowest = -(1 << width - 1) if signed else 0
            if not lowest <= value < lowest + (1 << width):
                raise ValueError(f"{name} cannot hold {value}")
            whole |= (value & (1 << width) - 1) << start
        return whole.to_bytes(DESCRIPTOR_SIZE, "little")

    @property
    def vector_registers(self) -> int:
        """VGPRs and AGPRs allocated to each lane, together."""
        return (self.granulated_workitem_vgpr_count + 1) * _REGISTER_GRANULE

    @property
    def accum_offset(self) -> int:
        """Where a0 lies in the unified vector register file."""
        return (self.granulated_accum_offset + 1) * _ACCUM_GRANULE

    @property
    def vgprs(self) -> int:
        return min(self.accum_offset, self.vector_registers)

    @property
    def agprs(self) -> int:
        return min(self.vector_registers - self.vgprs, 256)

    @property
    def sgprs(self) -> int:
        """SGPRs asked for, counting the six that hold VCC, XNACK_MASK and FLAT_SCRATCH."""
        return (self.granulated_wavefront_sgpr_count + 1) * _REGISTER_GRANULE

    def with_registers(
        self, *, vgprs: int | None = None, agprs: int | None = None, sgprs: int | None = None
    ) -> Descriptor:
        """A copy with at least these many of each, counted as the properties of the same names count."""
        accum = _granules(self.vgprs if vgprs is None else vgprs, _ACCUM_GRANULE)
        total = (accum + 1) * _ACCUM_GRANULE + (self.agprs if agprs is None else agprs)
        scalar = _granules(self.sgprs if sgprs is None else sgprs, _REGISTER_GRANULE)
        return self.replaced(
            granulated_accum_offset=accum,
            granulated_workitem_vgpr_count=_granules(total, _REGISTER_GRANULE),
            granulated_wavefront_sgpr_count=scalar,
        )

    @cached_property
    def user_sgprs(self) -> Mapping[str, range]:
        """The enabled user SGPRs, in order, by a name in USER_SGPRS or "kernarg_preload"."""
        placed = self._place(USER_SGPRS, 0)
        if self.kernarg_preload_length:
            start = sum(map(len, placed.values()))
            placed["kernarg_preload"] = range(start, start + self.kernarg_preload_length)
        return placed

    @cached_property
    def system_sgprs(self) -> Mapping[str, range]:
        """The enabled system SGPRs, by a name in SYSTEM_SGPRS. They follow `user_sgpr_count`.

        These targets have architected flat scratch, so no SGPR brings a scratch offset.
        """
        return self._place(SYSTEM_SGPRS, self.user_sgpr_count)

    @cached_property
    def initial_sgprs(self) -> Mapping[str, range]:
        """All SGPRs that hold a value when a wave starts."""
        return {**self.user_sgprs, **self.system_sgprs}

    def _place(self, sizes: dict[str, int], start: int) -> dict[str, range]:
        placed = {}
        for name, size in sizes.items():
            if getattr(self, f"enable_sgpr_{name}"):
                placed[name] = range(start, start + size)
                start += size
        return placed


def _granules(count: int, granule: int) -> int:
    return max(0, -(-count // granule) - 1)


# Each field's first bit, width and signedness.
LAYOUT: dict[str, tuple[int, int, bool]] = {
    item.name: item.metadata["layout"] for item in fields(Descriptor) if item.metadata
}
_FIELDS = (*LAYOUT, "reserved")
_values_of = attrgetter(*_FIELDS)
_NAMED_BITS = sum((1 << width) - 1 << start for start, width, _ in LAYOUT.values())

# How many registers each takes, in the order in which the hardware sets them up.
USER_SGPRS = {
    "private_segment_buffer": 4,
    "dispatch_ptr": 2,
    "queue_ptr": 2,
    "kernarg_segment_ptr": 2,
    "dispatch_id": 2,
    "flat_scratch_init": 2,
    "private_segment_size": 1,
}
SYSTEM_SGPRS = {"workgroup_id_x": 1, "workgroup_id_y": 1, "workgroup_id_z": 1, "workgroup_info": 1}

"""What the runtime and the command processor set up for a dispatch: arguments, packet, first registers."""

import struct
from math import prod
from typing import Any

from cdna import isa, native
from cdna.codeobject import Descriptor
from cdna.device import DeviceError, Launch
from cdna.emulator.core.layout import PRIVATE_APERTURE, SHARED_APERTURE, Dispatch
from cdna.emulator.core.reporting import ROW_BYTES

QUEUE_OFFSET = 64  # the queue follows the packet
GRID_OFFSET = QUEUE_OFFSET + 256  # and the state of a cooperative grid's barrier follows the queue
PACKET_BYTES = GRID_OFFSET + 48

_KERNARG_PADDING = 64  # compilers read a little past the last argument
_KERNEL_DISPATCH = 2 | 1 << 8 | 2 << 9 | 2 << 11  # an AQL header: barrier, and fences at system scope
_QUEUE_APERTURES = 0x40  # where code objects before version 5 look for them
_MAX_SCRATCH = 8191 * 16  # for each lane: a wave has up to 8191 KiB
_MAX_GRID = 2**32 - 1
_NO_REGISTER = 158  # a place in `Wave.scalars` that no operand names


def lds_bytes(launch: Launch) -> int:
    return launch.kernel.descriptor.group_segment_fixed_size + launch.lds


def scratch_bytes(launch: Launch, stack: int) -> int:
    descriptor = launch.kernel.descriptor
    size = descriptor.private_segment_fixed_size
    if descriptor.uses_dynamic_stack or launch.kernel.metadata.uses_dynamic_stack:
        size += stack
    return size + -size % 16 if descriptor.enable_private_segment else 0


def check_launch(launch: Launch, target: isa.Target) -> None:
    """Raises DeviceError for a launch that the GPU would refuse."""
    descriptor, items = launch.kernel.descriptor, prod(launch.block)
    if min(launch.block) < 1 or items > target.max_workgroup_size:
        sizes = " x ".join(map(str, launch.block))
        raise DeviceError(f"A workgroup has 1 to {target.max_workgroup_size} work-items, not {sizes}.")
    if min(launch.grid) < 0 or max(launch.grid) > _MAX_GRID or prod(launch.workgroups) > _MAX_GRID:
        raise DeviceError(
            f"A grid has at most {_MAX_GRID:,} workgroups, and as many work-items on each axis."
        )
    if launch.lds < 0 or lds_bytes(launch) > target.lds_bytes:
        raise DeviceError(
            f"The launch needs {lds_bytes(launch):,} bytes of LDS, and {target} has {target.lds_bytes:,}."
        )
    if descriptor.private_segment_fixed_size > _MAX_SCRATCH:
        raise DeviceError(
            f"The kernel needs more than the {_MAX_SCRATCH:,} bytes of scratch that a lane can have."
        )
    if workgroups_per_unit(launch, target) == 0:
        raise DeviceError(
            f"A workgroup of {items} work-items with {descriptor.vector_registers} vector registers each"
            " does not fit a compute unit."
        )


def workgroups_per_unit(launch: Launch, target: isa.Target) -> int:
    waves = min(target.waves_per_simd, target.vector_registers // launch.kernel.descriptor.vector_registers)
    by_registers = waves * target.simds // launch.waves_per_workgroup
    granules = -(-lds_bytes(launch) // target.lds_granule)
    return min(by_registers, target.lds_bytes // target.lds_granule // granules) if granules else by_registers


def _dimensions(launch: Launch) -> int:
    return 3 if launch.grid[2] > 1 else 2 if launch.grid[1] > 1 else 1


def kernarg_size(launch: Launch) -> int:
    descriptor = launch.kernel.descriptor
    preloaded = 4 * (descriptor.kernarg_preload_offset + descriptor.kernarg_preload_length)
    size = max(launch.kernel.kernarg_size, len(launch.kernarg), preloaded)
    return size + -size % _KERNARG_PADDING + _KERNARG_PADDING


def kernarg(launch: Launch, services: dict[str, int]) -> bytes:
    """The whole segment. A hidden argument that we have nothing for keeps what the launch gave it."""
    values = {
        "grid_dims": _dimensions(launch),
        "dynamic_lds_size": launch.lds,
        "shared_base": SHARED_APERTURE,
        "private_base": PRIVATE_APERTURE,
        **services,
    }
    for axis, items, size in zip("xyz", launch.grid, launch.block, strict=True):
        values[f"block_count_{axis}"], values[f"remainder_{axis}"] = divmod(items, size)
        values[f"group_size_{axis}"], values[f"global_offset_{axis}"] = size, 0
    segment = bytearray(launch.kernarg.ljust(kernarg_size(launch), b"\0"))
    for argument in launch.kernel.hidden_args:
        value = values.get(argument.value_kind.removeprefix("hidden_"))
        if value is not None:
            bits = (value % 256**argument.size).to_bytes(argument.size, "little")
            segment[argument.offset : argument.offset + argument.size] = bits
    return bytes(segment)


def packet(launch: Launch, scratch: int, image: int, arguments: int) -> bytes:
    """An hsa_kernel_dispatch_packet_t, as much of an amd_queue_t as kernels read, and the grid's state."""
    memory = bytearray(PACKET_BYTES)
    sizes = (*launch.block, *launch.grid, scratch, lds_bytes(launch))
    pointers = image + launch.kernel.descriptor_address, arguments
    struct.pack_into("<5H2x5I2Q", memory, 0, _KERNEL_DISPATCH, _dimensions(launch), *sizes, *pointers)
    struct.pack_into("<2I", memory, QUEUE_OFFSET + _QUEUE_APERTURES, SHARED_APERTURE, PRIVATE_APERTURE)
    # The device libraries' mg_info: one grid, its work-items, its barrier's counter, its workgroups.
    struct.pack_into(
        "<12xI8xQ8xI", memory, GRID_OFFSET, 1, prod(launch.grid) % 2**64, prod(launch.workgroups)
    )
    return bytes(memory)


def _mode(descriptor: Descriptor) -> int:
    rounding = descriptor.float_round_mode_32 | descriptor.float_round_mode_16_64 << 2
    denormals = descriptor.float_denorm_mode_32 | descriptor.float_denorm_mode_16_64 << 2
    flags = descriptor.enable_dx10_clamp << 8 | descriptor.enable_ieee_mode << 9
    return rounding | denormals << 4 | flags | descriptor.fp16_overflow << 23


def first_state(launch: Launch, scratch: int, arguments: bytes, values: dict[str, int]) -> Any:
    """A Dispatch with all that waves start from. `values` are those of the user SGPRs, by name."""
    descriptor = launch.kernel.descriptor
    dispatch = native.ctype(Dispatch)(mode=_mode(descriptor), rows=descriptor.vector_registers)
    dispatch.grid[:], dispatch.block[:] = launch.grid, launch.block
    dispatch.scratch_size, dispatch.lds_size = scratch, lds_bytes(launch)
    dispatch.lds_allocated = dispatch.lds_size + -dispatch.lds_size % ROW_BYTES
    dispatch.id_mask = (1 << 10 * min(descriptor.enable_vgpr_workitem_id + 1, 3)) - 1
    preloaded = int.from_bytes(arguments[4 * descriptor.kernarg_preload_offset :], "little")
    values = values | {"private_segment_size": scratch, "kernarg_preload": preloaded}
    words = [
        values.get(name, 0) >> 32 * word & 0xFFFFFFFF
        for name, registers in descriptor.user_sgprs.items()
        for word in range(len(registers))
    ][: descriptor.user_sgpr_count]
    dispatch.user_sgpr_count, dispatch.user_sgprs[: len(words)] = len(words), words
    system = descriptor.system_sgprs
    names = ("workgroup_id_x", "workgroup_id_y", "workgroup_id_z", "workgroup_info")
    dispatch.id_registers[:] = [system[name].start if name in system else _NO_REGISTER for name in names]
    return dispatch

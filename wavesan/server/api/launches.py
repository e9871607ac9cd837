"""The many spellings of a kernel launch."""

from functools import lru_cache
from math import prod

from cdna.codeobject import Kernel
from cdna.codeobject.metadata import KernelArgument
from cdna.device import DeviceError, Dim3, Launch
from cdna.emulator.abi import check_launch, workgroups_per_unit
from cdna.hip import abi
from cdna.hip.abi import Status
from cdna.hip.runtime import HipError
from cdna.isa import TARGETS
from cdna.target import Target
from wavesan.server import kernels
from wavesan.server.api.code import find_kernel
from wavesan.server.api.streams import record_event
from wavesan.server.api_misuse import Misuse
from wavesan.server.call import U32, Call, Handlers
from wavesan.server.streams import Work

serves = Handlers()

_ANY_ORDER = 1  # hipExtAnyOrderLaunch
_MANGLED = "P18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_"


def _dim3(xy: int, z: int) -> Dim3:
    """A dim3 by value takes two registers."""
    return xy % 2**32, xy >> 32, z % 2**32


def items(grid: Dim3, block: Dim3) -> Dim3:
    return grid[0] * block[0], grid[1] * block[1], grid[2] * block[2]


@lru_cache(maxsize=1024)
def _layout(kernel: Kernel) -> tuple[tuple[KernelArgument, ...], int]:
    return kernel.explicit_args, max((each.offset + each.size for each in kernel.explicit_args), default=0)


def _kernarg(call: Call, kernel: Kernel, parameters: int, extra: int) -> bytes:
    """As the runtime does, by the metadata's offsets. Only without metadata does the stated size count."""
    arguments, size = _layout(kernel)
    if extra and not parameters:
        first, buffer, second, length, end = call.channel.unpack("5P", extra)
        if (first, second, end) != (abi.BUFFER_POINTER, abi.BUFFER_SIZE, abi.EXTRA_END):
            raise HipError(Status.InvalidValue)
        return call.channel.read(buffer, size if kernel.has_metadata else call.channel.unpack("N", length)[0])
    segment, read = bytearray(size), call.channel.read_argument
    pointers = memoryview(read(parameters, 8 * len(arguments))).cast("Q") if arguments else ()
    for argument, pointer in zip(arguments, pointers, strict=True):
        segment[argument.offset : argument.offset + argument.size] = read(pointer, argument.size)
    return bytes(segment)


def kernel_work(
    call: Call, function: int, grid: Dim3, block: Dim3, lds: int, parameters: int, extra: int
) -> Work:
    """`grid` counts work-items."""
    module, kernel = find_kernel(call, function)
    call.require(not (parameters and extra), "The arguments are given twice, as pointers and as a buffer.")
    target, cooperative = TARGETS[call.process.code.target], "Cooperative" in call.name
    if refusal := _refusal(kernel, grid, block, lds, target, cooperative, bool(parameters or extra)):
        raise Misuse(refusal[0], f"The launch of {kernel.demangled} is refused. {refusal[1]}")
    launch = Launch(kernel, grid, _fitted(block, grid), _kernarg(call, kernel, parameters, extra), lds)
    return kernels.kernel(call.process, call.origin, module, launch, call.thread.device)


def _fitted(block: Dim3, grid: Dim3) -> Dim3:
    return min(block[0], grid[0]), min(block[1], grid[1]), min(block[2], grid[2])


@lru_cache(maxsize=1024)
def _refusal(
    kernel: Kernel, grid: Dim3, block: Dim3, lds: int, target: Target, cooperative: bool, has_arguments: bool
) -> tuple[Status, str] | None:
    """In the order of ihipLaunchKernel_validate."""
    metadata, size = kernel.metadata, prod(block)
    too_many = f"It takes 1 to {metadata.max_flat_workgroup_size:,} work-items a workgroup, and not {size:,}."
    if not size:
        return Status.InvalidConfiguration, too_many
    if not prod(grid):
        return Status.InvalidConfiguration, "Its grid has no workgroup."
    if lds > target.lds_bytes:
        status = Status.CooperativeLaunchTooLarge if cooperative else Status.InvalidValue
        return status, f"It asks for {lds:,} bytes of LDS, and {target} has {target.lds_bytes:,}."
    if size > target.max_workgroup_size:
        return Status.InvalidConfiguration, too_many
    if kernel.explicit_args and not has_arguments:
        return Status.InvalidValue, "The pointer to its arguments is null."
    if size > metadata.max_flat_workgroup_size:
        return Status.LaunchFailure, too_many
    launch = Launch(kernel, grid, _fitted(block, grid), b"", lds)
    try:
        check_launch(launch, target)
    except DeviceError as error:
        return Status.InvalidConfiguration, str(error)
    if metadata.uniform_work_group_size and any(
        items % width for items, width in zip(launch.grid, launch.block, strict=True)
    ):
        return (
            Status.InvalidValue,
            "It was compiled for whole workgroups, and the grid ends in a partial one.",
        )
    if cooperative and prod(launch.workgroups) > (
        most := target.compute_units * workgroups_per_unit(launch, target)
    ):
        return Status.CooperativeLaunchTooLarge, f"The GPU holds only {most:,} of its workgroups at once."
    return None


def _launch(call: Call, stream: int, kernel: Work, start: int = 0, stop: int = 0, flags: int = 0) -> None:
    if start:
        record_event(call, start, stream)
    call.submit(call.queue(stream), kernel, any_order=bool(flags & _ANY_ORDER))
    if stop:
        record_event(call, stop, stream)


@serves("__hipPopCallConfiguration")
def pop_configuration(call: Call) -> None:
    """Our client keeps the configurations of `<<<>>>`, and asks only if it has none."""
    raise HipError(Status.MissingConfiguration)


@serves("hipLaunchKernel", "hipLaunchCooperativeKernel", "hipExtLaunchKernel")
def launch_kernel(call: Call) -> None:
    function, grid_xy, grid_z, block_xy, block_z, parameters, lds, stream, *options = call.words[:11]
    block = _dim3(block_xy, block_z)
    call.queue(stream)
    kernel = kernel_work(
        call, function, items(_dim3(grid_xy, grid_z), block), block, lds % 2**32, parameters, 0
    )
    _launch(call, stream, kernel, *(options if call.name == "hipExtLaunchKernel" else ()))


@serves("hipModuleLaunchKernel", "hipModuleLaunchCooperativeKernel")
@serves("hipExtModuleLaunchKernel", f"_Z24hipExtModuleLaunchKernel{_MANGLED}j")
@serves("hipHccModuleLaunchKernel", f"_Z24hipHccModuleLaunchKernel{_MANGLED}")
def launch_module_kernel(
    call: Call, function: int, x: U32, y: U32, z: U32, width: U32, height: U32, depth: U32, lds: U32
) -> None:
    stream, parameters, extra, start, stop, flags = call.words[8:14]
    grid, block = (x, y, z), (width, height, depth)
    if call.name.startswith("hipModule"):  # the others count work-items, and take two events
        grid, start, stop = items(grid, block), 0, 0
    if not call.queue(stream).capture:
        call.require(function, "The function is null.", Status.InvalidHandle)
    extra = 0 if "Cooperative" in call.name else extra
    kernel = kernel_work(call, function, grid, block, lds, parameters, extra)
    _launch(call, stream, kernel, start, stop, flags * ("hipExt" in call.name))


@serves("hipDrvLaunchKernelEx", "hipLaunchKernelExC")
def launch_with_configuration(
    call: Call, configuration: int, function: int, parameters: int, extra: int
) -> None:
    by_driver = call.name == "hipDrvLaunchKernelEx"
    x, y, z, width, height, depth, lds, stream = call.channel.unpack(
        abi.DRIVER_LAUNCH_CONFIGURATION if by_driver else abi.LAUNCH_CONFIGURATION, configuration
    )
    block = width, height, depth
    _launch(
        call,
        stream,
        kernel_work(call, function, items((x, y, z), block), block, lds, parameters, extra * by_driver),
    )

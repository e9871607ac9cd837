"""The many spellings of a kernel launch."""

from math import prod

from cdna.codeobject import Kernel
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


def _kernarg(call: Call, kernel: Kernel, parameters: int, extra: int) -> bytes:
    """As the runtime does, by the metadata's offsets. Only without metadata does the stated size count."""
    arguments = kernel.explicit_args
    size = max((each.offset + each.size for each in arguments), default=0)
    if extra and not parameters:
        first, buffer, second, length, end = call.channel.unpack("5P", extra)
        if (first, second, end) != (abi.BUFFER_POINTER, abi.BUFFER_SIZE, abi.EXTRA_END):
            raise HipError(Status.InvalidValue)
        return call.channel.read(buffer, size if kernel.has_metadata else call.channel.unpack("N", length)[0])
    segment = bytearray(size)
    for argument, pointer in zip(
        arguments, call.channel.unpack(f"{len(arguments)}P", parameters), strict=True
    ):
        segment[argument.offset : argument.offset + argument.size] = call.channel.read(pointer, argument.size)
    return bytes(segment)


def kernel_work(
    call: Call, function: int, grid: Dim3, block: Dim3, lds: int, parameters: int, extra: int
) -> Work:
    """`grid` counts work-items."""
    module, kernel = find_kernel(call, function)
    launch = Launch(kernel, grid, block, _kernarg(call, kernel, parameters, extra), lds)
    if refusal := _refusal(launch, TARGETS[call.process.code.target], "Cooperative" in call.name):
        raise Misuse(refusal[0], f"The launch of {kernel.demangled} is refused. {refusal[1]}")
    return kernels.kernel(call.process, call.origin, module, launch)


def _refusal(launch: Launch, target: Target, cooperative: bool) -> tuple[Status, str] | None:
    metadata, size = launch.kernel.metadata, prod(launch.block)
    if not 0 < size <= metadata.max_flat_workgroup_size:
        most = metadata.max_flat_workgroup_size
        return (
            Status.InvalidConfiguration,
            f"It takes 1 to {most:,} work-items a workgroup, and not {size:,}.",
        )
    if not prod(launch.grid):
        return Status.InvalidConfiguration, "Its grid has no workgroup."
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
    call.submit(call.stream(stream), kernel, any_order=bool(flags & _ANY_ORDER))
    if stop:
        record_event(call, stop, stream)


@serves("__hipPushCallConfiguration")
def push_configuration(call: Call) -> None:
    call.thread.configurations.append(call.words[:6])


@serves("__hipPopCallConfiguration")
def pop_configuration(call: Call, grid: int, block: int, lds: int, stream: int) -> None:
    if not call.thread.configurations:
        raise HipError(Status.MissingConfiguration)
    words = call.thread.configurations.pop()
    call.give("3I", grid, *_dim3(*words[:2]))
    call.give("3I", block, *_dim3(*words[2:4]))
    call.give("N", lds, words[4])
    call.give("P", stream, words[5])


@serves("hipLaunchKernel", "hipLaunchCooperativeKernel", "hipExtLaunchKernel")
def launch_kernel(call: Call) -> None:
    function, grid_xy, grid_z, block_xy, block_z, parameters, lds, stream, *options = call.words[:11]
    block = _dim3(block_xy, block_z)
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
    elif prod(grid):
        block = min(x, width), min(y, height), min(z, depth)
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

"""The many spellings of a kernel launch."""

from math import prod

from cdna.codeobject import Kernel
from cdna.device import DeviceError, Dim3, Launch
from cdna.emulator.abi import check_launch
from cdna.hip import abi
from cdna.hip.abi import Status
from cdna.hip.runtime import HipError
from cdna.isa import TARGETS
from engines.gaps import GapKind
from wavesan.server import work
from wavesan.server.api.code import find_kernel
from wavesan.server.api.streams import record_event
from wavesan.server.call import U32, Call, Handlers
from wavesan.server.streams import Work

serves = Handlers()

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
    try:
        if not prod(grid) or prod(block) > kernel.metadata.max_flat_workgroup_size:
            raise DeviceError(
                f"It takes 1 to {kernel.metadata.max_flat_workgroup_size} work-items a workgroup."
            )
        check_launch(launch, TARGETS[call.process.backend.target])
    except DeviceError as error:
        if prod(grid):
            call.process.run.gap(GapKind.LAUNCH_REFUSED.gap(kernel, cause=error))
        raise HipError(Status.InvalidConfiguration) from None
    return work.kernel(call.process, call.origin, module, launch)


def _launch(call: Call, stream: int, kernel: Work, start: int = 0, stop: int = 0) -> None:
    if start:
        record_event(call, start, stream)
    call.submit(call.stream(stream), kernel)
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
    function, grid_xy, grid_z, block_xy, block_z, parameters, lds, stream, start, stop = call.words[:10]
    block = _dim3(block_xy, block_z)
    kernel = kernel_work(
        call, function, items(_dim3(grid_xy, grid_z), block), block, lds % 2**32, parameters, 0
    )
    _launch(call, stream, kernel, *((start, stop) if call.name == "hipExtLaunchKernel" else ()))


@serves("hipModuleLaunchKernel", "hipModuleLaunchCooperativeKernel")
@serves("hipExtModuleLaunchKernel", f"_Z24hipExtModuleLaunchKernel{_MANGLED}j")
@serves("hipHccModuleLaunchKernel", f"_Z24hipHccModuleLaunchKernel{_MANGLED}")
def launch_module_kernel(
    call: Call, function: int, x: U32, y: U32, z: U32, width: U32, height: U32, depth: U32, lds: U32
) -> None:
    stream, parameters, extra, start, stop = call.words[8:13]
    grid, block = (x, y, z), (width, height, depth)
    if call.name.startswith("hipModule"):  # the others count work-items, and take two events
        grid, start, stop = items(grid, block), 0, 0
    extra = 0 if "Cooperative" in call.name else extra
    _launch(call, stream, kernel_work(call, function, grid, block, lds, parameters, extra), start, stop)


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

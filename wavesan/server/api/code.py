"""Fat binaries, modules, their kernels and their variables."""

from contextlib import suppress
from math import prod

from cdna.codeobject import Kernel
from cdna.device import Launch
from cdna.emulator.abi import workgroups_per_unit
from cdna.hip import abi
from cdna.hip.abi import Status
from cdna.hip.runtime import HipError
from cdna.isa import TARGETS
from wavesan.server.api.memory import allocate
from wavesan.server.call import U32, Call, Handlers
from wavesan.server.memory import BufferAddress, MemoryKind
from wavesan.server.modules import HipModule, ModuleSymbol, kernel_of, read_image

serves = Handlers()

_SPLIT_MAGIC = int.from_bytes(b"HIPK", "little")


@serves("__hipRegisterFatBinary")
def register_fat_binary(call: Call, wrapper: int) -> int:
    magic, _, image, index = call.channel.unpack("IIPN", wrapper)
    module = HipModule(image, split_index=index if magic == _SPLIT_MAGIC else None)
    if call.process.run.wants_every_object:
        with suppress(HipError):
            call.process.code.read(module)
    return call.process.code.modules.add(module)


@serves("__hipRegisterFunction")
def register_function(call: Call, module: int, stub: int, unused: int, name: int) -> None:
    call.process.code.kernels[stub] = ModuleSymbol(call.process.code.modules[module], call.channel.text(name))


@serves("__hipRegisterVar")
def register_variable(call: Call, module: int, shadow: int, unused: int, name: int) -> None:
    call.process.code.variables[shadow] = ModuleSymbol(
        call.process.code.modules[module], call.channel.text(name)
    )


@serves("__hipRegisterManagedVar")
def register_managed(call: Call, module: int, pointer: int, initial: int, name: int, size: int) -> None:
    symbol = ModuleSymbol(call.process.code.modules[module], call.channel.text(name))
    buffer = allocate(call, MemoryKind.MANAGED, size, flags=1, name=call.process.system.unique(symbol.name))
    buffer.allocated_by = None  # it is not the program's to free
    call.process.backend.copy(BufferAddress(buffer, 0), BufferAddress(None, initial), size)
    call.give("P", pointer, buffer.host)
    call.process.code.managed.append((symbol, buffer))


@serves("__hipRegisterTexture", "__hipRegisterSurface")
def register_texture(call: Call) -> None:
    """Libraries register these before main. Only binding one is a call that we cannot serve."""


@serves("__hipUnregisterFatBinary")
def unregister_fat_binary(call: Call, module: int) -> None:
    """This comes at exit, when a real runtime may be gone already, so the module stays loaded.

    It is also the last chance to notice a CPU store.
    """
    pending = call.process.pending
    if any(task.wait for task in pending):  # ROCm's runtime waits for the GPU here
        call.let_run(pending)
    call.process.learn([], call.origin)


@serves("hipModuleUnload", "hipLibraryUnload")
def unload(call: Call, module: int) -> None:
    call.let_run(call.process.pending)
    call.process.code.unload(call.process.code.modules.take(module))


@serves("hipModuleLoadData", "hipModuleLoadDataEx", "hipModuleLoadFatBinary", "hipLibraryLoadData")
def load_data(call: Call, out: int, image: int) -> None:
    module = HipModule(image)
    call.process.code.read(module)  # now, since the program may free its copy
    call.give("P", out, call.process.code.modules.add(module))


@serves("hipModuleLoad", "hipLibraryLoadFromFile")
def load_file(call: Call, out: int, name: int) -> None:
    process, path = call.process, call.channel.text(name)
    try:
        data = (process.folder / path).read_bytes()
    except OSError:
        raise HipError(Status.FileNotFound) from None

    def read(at: int, size: int) -> bytes:
        return data[at : at + size].ljust(min(size, 64), b"\0")

    code = read_image(read, process.code.target_for(read), process.backend.features)
    call.give("P", out, process.code.modules.add(HipModule(0, process.run.add_object(code, path))))


@serves("hipModuleGetFunction", "hipLibraryGetKernel")
def get_function(call: Call, out: int, module: int, name: int) -> None:
    symbol = ModuleSymbol(call.process.code.modules[module], call.channel.text(name))
    kernel_of(call.process.code.read(symbol.module), symbol.name, Status.NotFound)
    call.give("P", out, call.process.code.kernels.add(symbol))


@serves("hipModuleGetFunctionCount", "hipLibraryGetKernelCount")
def count_functions(call: Call, out: int, module: int) -> None:
    call.give("I", out, len(call.process.code.read(call.process.code.modules[module]).kernels))


@serves("hipKernelNameRef", "hipKernelNameRefByPtr")
def kernel_name(call: Call, function: int) -> int:
    symbol = call.process.code.kernels.get(function)
    return call.process.text(symbol.name) if symbol else 0


@serves("hipGetFuncBySymbol")
def function_by_symbol(call: Call, out: int, stub: int) -> None:
    call.give("P", out, call.process.code.kernels.add(call.process.code.kernels[stub]))


@serves("hipModuleGetGlobal")
def get_global(call: Call, address: int, size: int, module: int, name: int) -> None:
    symbol = ModuleSymbol(call.process.code.modules[module], call.channel.text(name))
    buffer = call.process.code.variable(symbol, call.thread.device, Status.NotFound)
    call.give_if_asked("P", address, buffer.host)
    call.give_if_asked("N", size, buffer.size)


@serves("hipGetSymbolAddress", "hipGetSymbolSize")
def get_symbol(call: Call, out: int, shadow: int) -> None:
    call.require_result(out)
    buffer = call.process.code.variable(call.process.code.variables[shadow], call.thread.device)
    call.give("N", out, buffer.size if call.name.endswith("Size") else buffer.host)


def find_kernel(call: Call, function: int) -> tuple[HipModule, Kernel]:
    symbol = call.process.code.kernels[function]
    return symbol.module, kernel_of(
        call.process.code.read(symbol.module), symbol.name, Status.InvalidDeviceFunction
    )


def _attributes(call: Call, function: int) -> list[int]:
    """In the order of hipFunction_attribute."""
    _, kernel = find_kernel(call, function)
    lds, scratch = kernel.descriptor.group_segment_fixed_size, kernel.descriptor.private_segment_fixed_size
    spare = TARGETS[call.process.code.target].lds_bytes - lds
    return [
        kernel.metadata.max_flat_workgroup_size,
        lds,
        0,
        scratch,
        kernel.metadata.vgpr_count,
        30,
        0,
        0,
        spare,
        0,
    ]


@serves("hipFuncGetAttribute")
def get_attribute(call: Call, out: int, attribute: U32, function: int) -> None:
    attributes = _attributes(call, function)
    if attribute >= len(attributes):
        raise HipError(Status.InvalidValue)
    call.give("i", out, attributes[attribute])


@serves("hipFuncGetAttributes")
def get_attributes(call: Call, out: int, function: int) -> None:
    threads, lds, constant, scratch, registers, ptx, binary, cache, spare, carveout = _attributes(
        call, function
    )
    call.give(
        abi.FUNCTION_ATTRIBUTES,
        out,
        binary,
        cache,
        constant,
        scratch,
        spare,
        threads,
        registers,
        carveout,
        ptx,
        lds,
    )


@serves("hipFuncSetAttribute", "hipFuncSetCacheConfig", "hipFuncSetSharedMemConfig")
def set_attribute(call: Call) -> None:
    """On these GPUs a kernel may take all of LDS without asking."""


def _resident(call: Call, kernel: Kernel, threads: int, lds: int) -> int:
    shape = max(threads, 1), 1, 1
    return workgroups_per_unit(Launch(kernel, shape, shape, b"", lds), TARGETS[call.process.code.target])


@serves(
    *(
        f"hip{by}OccupancyMaxActiveBlocksPerMultiprocessor{end}"
        for by in ("", "Module")
        for end in ("", "WithFlags")
    )
)
def max_active_blocks(call: Call, out: int, function: int, threads: U32, lds: int) -> None:
    call.give("i", out, _resident(call, find_kernel(call, function)[1], threads, lds))


@serves(
    "hipOccupancyMaxPotentialBlockSize",
    *(f"hipModuleOccupancyMaxPotentialBlockSize{end}" for end in ("", "WithFlags")),
)
def max_block_size(call: Call, grid: int, block: int, function: int, lds: int, limit: U32) -> None:
    _, kernel = find_kernel(call, function)
    largest = min(limit or 2**32, kernel.metadata.max_flat_workgroup_size)
    shapes = [(threads, _resident(call, kernel, threads, lds)) for threads in range(largest, 0, -64)]
    threads, resident = max(shapes, key=prod)
    call.give("i", grid, resident * TARGETS[call.process.code.target].compute_units)
    call.give("i", block, threads)

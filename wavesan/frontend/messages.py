"""What a Python program says to the server. Events are sent in batches, and each request has an answer."""

from __future__ import annotations

from typing import NamedTuple

# Where every process keeps its device tensors. Linux leaves these addresses empty, and so does the emulator.
TENSOR_ADDRESSES = range(0x0400_0000_0000, 0x0C00_0000_0000)
HOST = 2**64 - 1  # in place of a stream
EVERY_STREAM = 2**64 - 2


class Site(NamedTuple):
    """The innermost line of the program's own code."""

    file: str
    line: int
    function: str


class View(NamedTuple):
    """The bytes of a tensor: runs of `run` bytes, repeated along `axes`."""

    address: int
    run: int
    axes: tuple[tuple[int, int], ...] = ()  # (stride in bytes, count), with the largest stride first

    @property
    def extent(self) -> int:
        """The bytes from its first to its last."""
        return self.run + sum(stride * (count - 1) for stride, count in self.axes)

    @property
    def rising(self) -> bool:
        """False if its axes interleave, as `as_strided` can make them."""
        inner = View(0, self.run, self.axes[1:])
        return not self.axes or (self.axes[0][0] >= inner.extent and inner.rising)


class Mapped(NamedTuple):
    """The process has mapped a file at TENSOR_ADDRESSES."""

    descriptor: int


class Allocated(NamedTuple):
    address: int
    size: int
    stream: int  # the current one, or HOST for pinned memory


class UsedOnStream(NamedTuple):
    """`Tensor.record_stream`: once freed, the allocation waits for that stream before it is reused."""

    address: int
    stream: int


class CacheEmptied(NamedTuple):
    """torch's allocator will reuse nothing that has been freed so far."""


class Freed(NamedTuple):
    address: int


class LeftUnwritten(NamedTuple):
    """The allocation is from `torch.empty` or one of its kin."""

    address: int
    site: Site


class Recorded(NamedTuple):
    stream: int
    event: int


class Waited(NamedTuple):
    stream: int  # or HOST
    event: int


class Destroyed(NamedTuple):
    event: int


class Synchronized(NamedTuple):
    """The host has waited."""

    stream: int  # or EVERY_STREAM


class Operated(NamedTuple):
    """One of torch's own operators has run."""

    name: str
    stream: int
    site: Site
    read: tuple[View, ...]
    written: tuple[View, ...]
    indexed: tuple[View, ...]  # those of which it touched only the parts that an index names


class Unsupported(NamedTuple):
    """The program wanted something that needs a real GPU."""

    what: str


Event = (
    Mapped
    | Allocated
    | UsedOnStream
    | CacheEmptied
    | Freed
    | LeftUnwritten
    | Recorded
    | Waited
    | Destroyed
    | Synchronized
    | Operated
    | Unsupported
)


class Flush(NamedTuple):
    """Only delivers the events so far."""


class DescribeGpu(NamedTuple):
    """The answer is a `Gpu`."""


class Gpu(NamedTuple):
    name: str
    target: str
    architecture: str  # the target with its features
    properties: dict[str, int]  # by their names in hipDeviceProp_t


class BuildDevice(NamedTuple):
    """The answer is the path of wavesan/torch/device.cpp, compiled for the torch in `folder`."""

    folder: str
    version: str
    cxx11_abi: bool


class DescribeKernel(NamedTuple):
    """The answer is a `KernelUsage`."""

    image: bytes
    name: str


class KernelUsage(NamedTuple):
    registers: int
    scratch_bytes: int
    max_threads: int


class TensorArgument(NamedTuple):
    view: View
    dtype: str
    shape: tuple[int, ...]
    storage: tuple[int, int, bool]  # its first address, its end, and whether it may be written


class Argument(NamedTuple):
    name: str
    value: bytes
    tensor: TensorArgument | None = None


class LaunchKernel(NamedTuple):
    """The answer is a `Launched`."""

    image: bytes
    name: str
    grid: tuple[int, int, int]  # in workgroups
    threads: int
    lds: int
    arguments: tuple[Argument, ...]
    constants: tuple[tuple[str, str], ...]  # the constexprs and launch options, as Python would print them
    stream: int
    site: Site


class Launched(NamedTuple):
    wave_instructions: int
    printed: tuple[tuple[str, bool], ...] = ()  # each text, and whether it is for standard error
    failure: str = ""  # why the kernel did not finish


class Refusal(NamedTuple):
    """The answer to any request that could not be served."""

    reason: str


Request = Flush | DescribeGpu | BuildDevice | DescribeKernel | LaunchKernel

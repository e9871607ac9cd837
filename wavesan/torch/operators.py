"""torch's own operators for the device: each runs the CPU's kernel on the device's memory, and says what it
touched. Those that torch composes from others need nothing here.
"""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from importlib import import_module
from itertools import product
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from wavesan.frontend.client import Client, call_site, view_of
from wavesan.frontend.messages import Flush, LeftUnwritten, Operated, Synchronized, View
from wavesan.torch.composites import COMPOSITES
from wavesan.torch.native import NativeDevice
from wavesan.torch.precision import ACCUMULATING, PRODUCTS, in_wider_type, narrow_type

_CPU, _META = torch.device("cpu"), torch.device("meta")
_CPU_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
# torch counts these as fit for any device, but they would look for a GPU's own code.
_NOT_PORTABLE = ("copy_", "convolution", "convolution_backward")
# The CPU's kernels of these only change what a tensor is a view of, so they work on any device.
_METADATA = frozenset(
    """as_strided view _reshape_alias unfold view_as_real view_as_complex set_ resize_ is_set_to""".split()  # noqa: SIM905
)
# These touch only the parts of their first argument that an index names.
_INDEXING = frozenset(
    """index _index_put_impl_ index_select index_copy_ index_add_ index_fill_ index_reduce_ gather take put_
    scatter_ scatter_add_ scatter_reduce_ masked_fill_ masked_scatter_ masked_select""".split()  # noqa: SIM905
)
_TAKES_CPU_TENSORS = frozenset({"copy_", "index", "_index_put_impl_", "_ctc_loss", "_ctc_loss_backward"})
_ON_ANOTHER_DEVICE = (
    "Expected all tensors to be on the same device, but found at least two devices, cuda:0 and cpu!"
)


class Operators:
    """They stay registered for as long as this object lives."""

    def __init__(self, client: Client, native: NativeDevice, generator: torch.Generator) -> None:
        self.client, self.native, self._generator = client, native, generator
        self._random = threading.RLock()
        self._has_streams = False
        self._library = torch.library.Library("aten", "IMPL")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # a CUDA build says that its kernels are replaced
            for name, kernel in self._kernels().items():
                self._library.impl(name, kernel, "CUDA")
            for (name, kernel), key in product(COMPOSITES.items(), ("CUDA", "AutogradCUDA")):
                self._library.impl(name, kernel, key, allow_override=True)

    def _kernels(self) -> dict[str, Callable[..., Any]]:
        has_kernel = torch._C._dispatch_has_computed_kernel_for_dispatch_key
        registered = torch._C._dispatch_get_registrations_for_dispatch_key
        names = {*registered("CPU"), *registered("CUDA")}
        names |= {name for name in torch._C._dispatch_get_all_op_names() if not has_kernel(name, "CUDA")}
        ours = [name.removeprefix("aten::") for name in names if name.startswith("aten::")]
        return {name: _Operator(self, name) for name in (*ours, *_NOT_PORTABLE)} | {
            "empty.memory_format": self._allocating(torch.ops.aten.empty.memory_format),
            "empty_strided": self._allocating(torch.ops.aten.empty_strided.default),
            "set_": lambda tensor: tensor.set_(tensor.new_empty(0).untyped_storage(), 0, (0,)),
            "record_stream": lambda tensor, stream: None,
        }

    def _allocating(self, operator: Any) -> Callable[..., torch.Tensor]:
        def allocate(*args: Any, **options: Any) -> torch.Tensor:
            if options["device"].index not in (None, 0):
                raise RuntimeError("HIP error: invalid device ordinal; wavesan shows torch one GPU.")
            with torch._C.DisableTorchFunction():
                tensor = self.native.move(operator._op(*args, **options | {"device": _META}))
                if address := tensor.data_ptr():
                    self.client.tell(LeftUnwritten(address, call_site()))
            return tensor

        return allocate

    @contextmanager
    def seeded(self, generator: torch.Generator | None) -> Iterator[None]:
        """Within it, the CPU's generator draws a device generator's numbers."""
        ours, cpu = self._generator if generator is None else generator, torch.default_generator
        if ours.device.type != "cuda":
            raise RuntimeError(f"Expected a 'cuda' device type for generator but found '{ours.device.type}'")
        with self._random:
            before = cpu.get_state()
            cpu.set_state(ours.get_state())
            try:
                yield
            finally:
                ours.set_state(cpu.get_state())
                cpu.set_state(before)

    def report(self, operated: Operated, host_waits: bool) -> None:
        self.client.tell(operated, *[Synchronized(operated.stream)] * host_waits)
        self._has_streams |= operated.stream != 0
        if self._has_streams:  # from now on any operator may race, and the program may not live to say so
            self.client.ask(Flush())


class _Operator:
    """There are thousands, so each looks up its schema at its first call."""

    def __init__(self, owner: Operators, overload: str) -> None:
        self._owner, self._overload = owner, overload
        self._name = overload.partition(".")[0]

    @cached_property
    def _operator(self) -> Any:
        return getattr(getattr(torch.ops.aten, self._name), self._overload.partition(".")[2] or "default")

    @cached_property
    def _parameters(self) -> dict[str, Any]:
        return {each.name: each for each in self._operator._schema.arguments}

    @cached_property
    def _written(self) -> frozenset[str]:
        return frozenset(name for name, each in self._parameters.items() if each.is_write)

    @cached_property
    def _tensors(self) -> frozenset[str]:
        kinds = ("Tensor", "Optional[Tensor]")
        return frozenset(name for name, each in self._parameters.items() if str(each.type) in kinds)

    @cached_property
    def _tags(self) -> frozenset[str]:
        return frozenset(tag.name for tag in self._operator.tags)

    @cached_property
    def _kernel(self) -> Callable[..., Any] | None:
        """What computes it from CPU tensors."""
        if self._name in PRODUCTS and "out_dtype" in self._parameters:  # precision.py sees to that type
            plain = getattr(torch.ops.aten, self._name)
            return lambda *args, **options: plain(*args[:-1], **options)
        if torch._C._dispatch_has_computed_kernel_for_dispatch_key(f"aten::{self._overload}", "CPU"):
            return self._operator._op  # type: ignore[no-any-return]
        return import_module("torch._decomp").decomposition_table.get(self._operator)  # type: ignore[no-any-return]

    def __call__(self, *args: Any, **options: Any) -> Any:
        with torch._C.DisableTorchFunction():
            if self._name in _METADATA:
                return self._operator.redispatch(_CPU_KERNEL, *args, **options)
            if self._kernel is None:
                self._owner.client.unsupported(f"torch's operator {self._overload}, which needs a real GPU")
            given = dict(zip(self._parameters, args, strict=False)) | options
            if self._owner.client.captured is not None:
                return self._capture(given, len(args), self._owner.client.captured)
            return self._run(given, len(args))

    def _capture(self, given: dict[str, Any], positional: int, captured: list[Any]) -> Any:
        """Runs it on copies of what it writes, only to learn the shapes of its results."""
        call = _Call(self._owner.native)
        pairs: list[tuple[Any, Any]] = []
        arguments = self._on_cpu(given, call)
        if self._host_waits(given, call):
            raise RuntimeError(f"HIP error: {self._name} is not permitted when the stream is capturing")
        for name in self._written:
            arguments[name] = tree_map_only(torch.Tensor, torch.Tensor.clone, arguments[name])
            pairs += zip(tree_leaves(arguments[name]), tree_leaves(given[name]), strict=True)
        computed = self._compute(arguments, positional)
        copies = {id(copy): tensor.resize_(copy.shape) for copy, tensor in pairs if copy is not None}
        results = tree_map_only(
            torch.Tensor,
            lambda each: copies[id(each)] if id(each) in copies else call.on_device(each, self._owner.client),
            computed,
        )
        # Autograd must not see the graph's own references to its results.
        kept = tree_map_only(torch.Tensor, torch.Tensor.detach, results)

        def replay() -> None:
            for old, new in zip(tree_leaves(kept), tree_leaves(self._run(given, positional)), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)

        captured.append((self._owner.native.stream(), replay))
        return results

    def _run(self, given: dict[str, Any], positional: int) -> Any:
        owner, call = self._owner, _Call(self._owner.native)
        arguments = self._on_cpu(given, call)
        with (
            owner.seeded(given.get("generator")) if "nondeterministic_seeded" in self._tags else nullcontext()
        ):
            computed = self._compute(arguments, positional)
        call.follow_resizes()
        results = call.on_device(computed, owner.client)
        indexed = (_view(given["self"]),) if self._name in _INDEXING and given["self"].is_cuda else ()
        read, written = (tuple(map(_view, tensors)) for tensors in (call.read, call.written))
        operated = Operated(self._name, owner.native.stream(), call_site(), read, written, indexed)
        owner.report(operated, self._host_waits(given, call))
        return results

    def _on_cpu(self, given: dict[str, Any], call: _Call) -> dict[str, Any]:
        arguments = {}
        for name, value in given.items():
            if name in self._tensors and isinstance(value, bool | int | float | complex):
                arguments[name] = self._owner.native.wrapped_number(value)
            else:
                arguments[name] = call.on_cpu(value, name in self._written)
        if self._name not in _TAKES_CPU_TENSORS and any(each.dim() for each in call.cpu_tensors):
            raise RuntimeError(f"{_ON_ANOTHER_DEVICE} (when checking the arguments of {self._name})")
        return arguments

    def _compute(self, arguments: dict[str, Any], positional: int) -> Any:
        kernel = self._kernel
        assert kernel is not None

        def run(values: dict[str, Any]) -> Any:
            items = list(values.items())
            return kernel(*(value for _, value in items[:positional]), **dict(items[positional:]))

        if self._name in ACCUMULATING and (narrow := narrow_type(self._name, arguments)):
            return in_wider_type(self._name, run, arguments, self._written, narrow)
        try:
            return run(arguments)
        except NotImplementedError:  # the CPU lacks half precision for some operators that a GPU has it for
            if narrow := narrow_type(self._name, arguments):
                return in_wider_type(self._name, run, arguments, self._written, narrow)
            raise

    def _host_waits(self, given: dict[str, Any], call: _Call) -> bool:
        if self._name == "copy_":
            return any(not (given.get("non_blocking") and each.is_pinned()) for each in call.cpu_tensors)
        if self._name in ("index", "_index_put_impl_"):  # a mask's size, or an index on the CPU
            return any(
                each is not None and (each.dtype == torch.bool or each.is_cpu) for each in given["indices"]
            )
        return not self._tags.isdisjoint(("dynamic_output_shape", "data_dependent_output"))


class _Call:
    """The tensors of one call of an operator."""

    def __init__(self, native: NativeDevice) -> None:
        self._native = native
        self._aliases: dict[int, torch.Tensor] = {}  # by the id of the device tensor
        self._originals: dict[int, torch.Tensor] = {}  # by the id of the alias
        self.read: list[torch.Tensor] = []
        self.written: list[torch.Tensor] = []
        self.cpu_tensors: list[torch.Tensor] = []

    def on_cpu(self, value: Any, written: bool) -> Any:
        if isinstance(value, torch.Tensor):
            if not value.is_cuda:
                self.cpu_tensors.append(value)
                return value
            (self.written if written else self.read).append(value)
            if id(value) not in self._aliases:
                alias = self._aliases[id(value)] = self._native.alias(value)
                self._originals[id(alias)] = value
            return self._aliases[id(value)]
        if isinstance(value, list | tuple):
            return [self.on_cpu(each, written) for each in value]
        if isinstance(value, torch.Generator):
            return None
        return _CPU if isinstance(value, torch.device) else value

    def follow_resizes(self) -> None:
        """An `out` argument may have been given another shape, or other memory."""
        for tensor in self.written:
            alias = self._aliases[id(tensor)]
            if alias.data_ptr() != tensor.data_ptr() and alias.numel():
                tensor.resize_(alias.shape)
                self._native.alias(tensor).copy_(alias)
            elif (alias.shape, alias.stride()) != (tensor.shape, tensor.stride()):
                tensor.as_strided_(alias.shape, alias.stride())

    def on_device(self, result: Any, client: Client) -> Any:
        if isinstance(result, list | tuple):
            moved = [self.on_device(each, client) for each in result]
            return moved if isinstance(result, list) else tuple(moved)
        if not isinstance(result, torch.Tensor) or result.is_cuda:
            return result
        if id(result) in self._originals:
            return self._originals[id(result)]
        if any(result is each for each in self.cpu_tensors):
            return result
        if result.layout != torch.strided or result.is_quantized or result.is_nested:
            client.unsupported("sparse, quantized or nested tensors on the GPU")
        self.written.append(self._native.move(result))
        return result


def _view(tensor: torch.Tensor) -> View:
    return view_of(tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.element_size())

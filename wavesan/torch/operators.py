"""torch's own operators for the device: each runs the CPU's kernel on the device's memory, and says what it
touched. Those that torch composes from others need nothing here.
"""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property, wraps
from importlib import import_module
from itertools import product
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from wavesan.frontend.client import Client, call_site
from wavesan.frontend.messages import Flush, LeftUnwritten, Operated, Synchronized, UsedOnStream
from wavesan.torch.call import OTHER_LAYOUTS, Call, tensor_view
from wavesan.torch.composites import COMPOSITES
from wavesan.torch.native import NativeDevice
from wavesan.torch.precision import ACCUMULATING, PRODUCTS, in_wider_type, narrow_type

_META = torch.device("meta")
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
_OTHER_LAYOUTS = ("SparseCUDA", "SparseCsrCUDA", "QuantizedCUDA", "NestedTensorCUDA")
_TAKES_CPU_TENSORS = frozenset({"copy_", "index", "_index_put_impl_", "_ctc_loss", "_ctc_loss_backward"})
_registered = torch._C._dispatch_get_registrations_for_dispatch_key
_ON_ANOTHER_DEVICE = (
    "Expected all tensors to be on the same device, but found at least two devices, cuda:0 and cpu!"
)


class Operators:
    """They stay registered for as long as this object lives."""

    def __init__(self, client: Client, native: NativeDevice, generator: torch.Generator) -> None:
        self.client, self.native, self._generator = client, native, generator
        self._random = threading.RLock()
        self._has_streams = False
        self._library, self._fallbacks = (torch.library.Library(each, "IMPL") for each in ("aten", "_"))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # a CUDA build says that its kernels are replaced
            for name, kernel in self._kernels().items():
                self._library.impl(name, kernel, "CUDA")
            for (name, kernel), key in product(COMPOSITES.items(), ("CUDA", "AutogradCUDA")):
                self._library.impl(name, kernel, key, allow_override=True)
            for key in _OTHER_LAYOUTS:
                self._fallbacks.fallback(lambda *args, **options: client.unsupported(OTHER_LAYOUTS), key)

        self._extensions: list[torch.library.Library] = []
        torch.ops.load_library = self._replacing_kernels(torch.ops.load_library)

    def _replacing_kernels(self, load: Callable[[str], None]) -> Callable[[str], None]:
        """A library that is built for NVIDIA's GPUs, such as torchvision's, mostly has CPU kernels too."""

        @wraps(load)
        def load_and_replace(path: str) -> None:
            before = set(_registered("CUDA"))
            load(path)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                for name in set(_registered("CUDA")) - before:
                    namespace, _, overload = name.partition("::")
                    self._extensions.append(torch.library.Library(namespace, "IMPL"))
                    self._extensions[-1].impl(overload, _Operator(self, overload, namespace), "CUDA")

        return load_and_replace

    def _kernels(self) -> dict[str, Callable[..., Any]]:
        has_kernel = torch._C._dispatch_has_computed_kernel_for_dispatch_key
        names = {*_registered("CPU"), *_registered("CUDA")}
        names |= {name for name in torch._C._dispatch_get_all_op_names() if not has_kernel(name, "CUDA")}
        ours = [name.removeprefix("aten::") for name in names if name.startswith("aten::")]
        return {name: _Operator(self, name) for name in (*ours, *_NOT_PORTABLE)} | {
            "empty.memory_format": self._allocating(torch.ops.aten.empty.memory_format),
            "empty_strided": self._allocating(torch.ops.aten.empty_strided.default),
            "set_": lambda tensor: tensor.set_(tensor.new_empty(0).untyped_storage(), 0, (0,)),
            "record_stream": lambda tensor, stream: self.client.tell(
                UsedOnStream(tensor.untyped_storage().data_ptr(), stream.stream_id)
            ),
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

    def __init__(self, owner: Operators, overload: str, namespace: str = "aten") -> None:
        self._owner, self._overload, self._namespace = owner, overload, namespace
        self._name = overload.partition(".")[0]

    @cached_property
    def _operator(self) -> Any:
        overloads = getattr(getattr(torch.ops, self._namespace), self._name)
        return getattr(overloads, self._overload.partition(".")[2] or "default")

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
        if torch._C._dispatch_has_computed_kernel_for_dispatch_key(self._operator.name(), "CPU"):
            return self._operator._op  # type: ignore[no-any-return]
        return import_module("torch._decomp").decomposition_table.get(self._operator)  # type: ignore[no-any-return]

    def __call__(self, *args: Any, **options: Any) -> Any:
        with torch._C.DisableTorchFunction():
            if self._name in _METADATA:
                return self._operator.redispatch(_CPU_KERNEL, *args, **options)
            if self._kernel is None:
                library = "torch" if self._namespace == "aten" else self._namespace
                self._owner.client.unsupported(
                    f"{library}'s operator {self._overload}, which needs a real GPU"
                )
            given = dict(zip(self._parameters, args, strict=False)) | options
            if self._owner.client.captured is not None:
                return self._capture(given, len(args), self._owner.client.captured)
            return self._run(given, len(args))

    def _capture(self, given: dict[str, Any], positional: int, captured: list[Any]) -> Any:
        """Runs it on copies of what it writes, only to learn the shapes of its results."""
        call = Call(self._owner.native)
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
        owner, call = self._owner, Call(self._owner.native)
        arguments = self._on_cpu(given, call)
        with (
            owner.seeded(given.get("generator")) if "nondeterministic_seeded" in self._tags else nullcontext()
        ):
            computed = self._compute(arguments, positional)
        call.follow_resizes()
        results = call.on_device(computed, owner.client)
        indexed = (tensor_view(given["self"]),) if self._name in _INDEXING and given["self"].is_cuda else ()
        read, written = (tuple(map(tensor_view, tensors)) for tensors in (call.read, call.written))
        operated = Operated(
            f"{self._namespace}::{self._name}", owner.native.stream(), call_site(), read, written, indexed
        )
        owner.report(operated, self._host_waits(given, call))
        return results

    def _on_cpu(self, given: dict[str, Any], call: Call) -> dict[str, Any]:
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

    def _host_waits(self, given: dict[str, Any], call: Call) -> bool:
        if self._name == "copy_":
            return any(not (given.get("non_blocking") and each.is_pinned()) for each in call.cpu_tensors)
        if self._name in ("index", "_index_put_impl_"):  # a mask's size, or an index on the CPU
            return any(
                each is not None and (each.dtype == torch.bool or each.is_cpu) for each in given["indices"]
            )
        return not self._tags.isdisjoint(("dynamic_output_shape", "data_dependent_output"))

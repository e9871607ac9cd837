"""torch.distributed for the device: gloo takes the place of nccl, and works on the device's memory."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import torch
from torch.distributed import distributed_c10d as c10d

from wavesan.frontend.client import call_site
from wavesan.frontend.messages import Operated
from wavesan.torch.call import Call, tensor_view
from wavesan.torch.operators import Operators

# To wait for one of these at once would hang two ranks that each send before they receive.
_POINT_TO_POINT = ("send", "recv_", "recv_any_source_")


class Collectives:
    """They stay registered for as long as this object lives."""

    def __init__(self, operators: Operators) -> None:
        self._operators = operators
        self._in_transit: list[tuple[Any, Call]] = []  # gloo's aliases do not keep the device's memory
        self._library = torch.library.Library("c10d", "IMPL")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch says that its kernels are replaced
            for name in torch._C._dispatch_get_registrations_for_dispatch_key("CUDA"):
                namespace, _, short = name.partition("::")
                if namespace == "c10d" and torch._C._dispatch_has_kernel_for_dispatch_key(name, "CPU"):
                    self._library.impl(short, partial(self._run, short), "CUDA")
        c10d._new_process_group_helper = _with_gloo(c10d._new_process_group_helper)

    def _run(self, name: str, output: Any, *rest: Any) -> Any:
        """It counts as work of the current stream."""
        operators, call = self._operators, Call(self._operators.native)
        with torch._C.DisableTorchFunction():
            arguments = [call.on_cpu(output, name != "send"), *(call.on_cpu(each, False) for each in rest)]
            results = call.on_device(getattr(torch.ops.c10d, name).default(*arguments), operators.client)
            read, written = (tuple(map(tensor_view, each)) for each in (call.read, call.written))
        # Whether a rank's first argument is written may depend on which rank is the root.
        operated = Operated(f"c10d::{name}", operators.native.stream(), call_site(), read, written, written)
        operators.report(operated, host_waits=name == "barrier")
        *tensors, boxed = results if isinstance(results, tuple) else (results,)
        if boxed is None or (work := c10d.Work.unbox(boxed)) is None:
            return results
        if name in _POINT_TO_POINT:
            self._in_transit = [each for each in self._in_transit if not each[0].is_completed()]
            self._in_transit.append((work, call))
            return results
        work.wait()
        future = torch.futures.Future()
        future.set_result(call.written)
        done = torch._C._distributed_c10d._create_work_from_future(future).boxed()
        return (*tensors, done) if tensors else done


def _with_gloo(make_group: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(make_group)

    @wraps(make_group)
    def make_with_gloo(*args: Any, **options: Any) -> Any:
        given = signature.bind(*args, **options).arguments
        if "nccl" in given["backend"] or given["backend"] == c10d.Backend.UNDEFINED:
            given.update(backend=c10d.Backend("gloo"), backend_options=None, device_id=None)
        return make_group(**given)

    return make_with_gloo

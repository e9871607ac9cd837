"""Runs an operator in a wider type, where the CPU's own sums would be less exact than a GPU's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

_NARROW = (torch.float16, torch.bfloat16)
PRODUCTS = frozenset(
    "mm bmm addmm baddbmm addbmm mv addmv dot vdot _addmm_activation convolution convolution_backward".split()  # noqa: SIM905
)
_REDUCTIONS = frozenset(
    """native_layer_norm native_layer_norm_backward native_group_norm native_group_norm_backward _softmax
    _log_softmax _softmax_backward_data _log_softmax_backward_data sum nansum mean prod var std var_mean
    std_mean norm linalg_vector_norm cumsum cumprod nll_loss_forward embedding_dense_backward""".split()  # noqa: SIM905
)
ACCUMULATING = PRODUCTS | _REDUCTIONS
# The CPU adds these up one by one, and a GPU in a tree, so even float32 is too narrow.
_LONG_SUMS = ("native_layer_norm_backward", "native_group_norm_backward")
_STATISTICS = {"native_layer_norm": (1, 2)}  # results that stay in float32
_RESULT_TYPES = ("dtype", "input_dtype", "out_dtype")


def narrow_type(name: str, arguments: dict[str, Any]) -> torch.dtype | None:
    """The type to widen in a call, if any. None also for a product of mixed types, which must raise."""
    if name == "histc" and not arguments["self"].is_floating_point():  # only a GPU counts integers
        return arguments["self"].dtype
    tensors = (each for each in arguments.values() if isinstance(each, torch.Tensor))
    types = [each.dtype for each in tensors if each.is_floating_point()]
    if name in PRODUCTS and len(set(types)) > 1 and "out_dtype" not in arguments:
        return None
    types.append(arguments.get("input_dtype"))
    single = torch.float32 if name in _LONG_SUMS and types[0] == torch.float32 else None
    return next((each for each in types if each in _NARROW), single)


def in_wider_type(
    name: str,
    run: Callable[[dict[str, Any]], Any],
    arguments: dict[str, Any],
    written: frozenset[str],
    narrow: torch.dtype,
) -> Any:
    """Widens the tensors of type `narrow`, and narrows what `run` returns and what it writes."""
    wider = torch.float32 if narrow in _NARROW else torch.float64

    def widened(value: Any) -> Any:
        if isinstance(value, torch.Tensor) and value.dtype == narrow:
            return value.to(wider)
        return wider if value is narrow else value

    wide = {key: widened(value) for key, value in arguments.items()}
    first = next(each for each in arguments.values() if isinstance(each, torch.Tensor))
    result_type = next(filter(None, map(arguments.get, _RESULT_TYPES)), first.dtype)
    if arguments.get("half_to_float"):
        wide["half_to_float"], result_type = False, torch.float32
    results = run(wide)
    for key in written:
        if wide[key] is not arguments[key]:
            arguments[key].resize_(wide[key].shape).copy_(wide[key])
    originals = {id(wide[key]): arguments[key] for key in written}

    def narrowed(index: int, value: Any) -> Any:
        if not isinstance(value, torch.Tensor) or id(value) in originals:
            return originals.get(id(value), value)
        stays = value.dtype != wider or index in _STATISTICS.get(name, ())
        return value if stays or result_type not in (*_NARROW, narrow) else value.to(result_type)

    if isinstance(results, tuple):
        return tuple(narrowed(index, value) for index, value in enumerate(results))
    return narrowed(0, results)

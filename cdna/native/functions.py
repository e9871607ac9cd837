"""The two decorators that make Python functions native."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from cdna.native.builder import Builder, IrModule, building, current
from cdna.native.tracing import trace
from cdna.native.types import U64, CompileError, Number, Pointer, held_type
from cdna.native.values import assignable, call_target, emit, wrap

F = TypeVar("F", bound=Callable[..., Any])

# Without the widths LLVM splits 512-bit vectors in two on processors that have them.
_ATTRIBUTES = 'nounwind "prefer-vector-width"="512" "min-legal-vector-width"="512"'


def inline(body: F) -> F:
    """Expands the function wherever native code calls it."""
    signature = functools.cache(lambda: inspect.signature(body))

    @functools.wraps(body)
    def expand(*arguments: Any, **keywords: Any) -> Any:
        bound = signature().bind(*arguments, **keywords)
        bound.apply_defaults()
        return trace(body, bound.arguments)

    return cast(F, expand)


def function(body: F) -> F:
    """Makes a native function, which native code can call and a Library can export."""
    return cast(F, Function(body))


def function_address(target: Any) -> Any:
    """The address of a native function, at run time."""
    return emit(U64, f"ptrtoint ptr {target.define(current().module)} to i64")


class Function:
    def __init__(self, body: Callable[..., Any]) -> None:
        self.body = body
        self.__doc__ = body.__doc__

    @functools.cached_property
    def signature(self) -> tuple[dict[str, Number | Pointer], Number | Pointer | None]:
        annotations = inspect.get_annotations(self.body, eval_str=True)
        result = annotations.get("return")
        names = inspect.signature(self.body).parameters
        if missing := [name for name in names if name not in annotations]:
            raise CompileError(f"{self.body.__name__} needs a native annotation on {missing[0]!r}")
        return {name: held_type(annotations[name]) for name in names}, result and held_type(result)

    def define(self, module: IrModule, symbol: str | None = None) -> str:
        """Adds the function to a module, once; it is exported if given a symbol."""
        if symbol is None and self in module.symbols:
            return module.symbols[self]
        linkage = "" if symbol else "internal "
        symbol = symbol or f"@{self.body.__name__}.{len(module.symbols)}"
        module.symbols.setdefault(self, symbol)
        parameters, result = self.signature
        builder = Builder(module)
        with building(builder):
            arguments = {name: wrap(of, builder.new_name()) for name, of in parameters.items()}
            value = trace(self.body, arguments, result)
            if builder.block is not None:
                builder.finish(f"ret {value if result else 'void'}")
        head = f"{result.llvm if result else 'void'} {symbol}({', '.join(map(str, arguments.values()))})"
        module.definitions.append(f"define {linkage}{head} {_ATTRIBUTES} {{\n{builder.body()}}}")
        return symbol

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        parameters, result = self.signature
        bound = inspect.signature(self.body).bind(*arguments, **keywords)
        bound.apply_defaults()
        values = [assignable(bound.arguments[name], of) for name, of in parameters.items()]
        return call_target(self.define(current().module), result, values)

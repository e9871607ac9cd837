"""Collects the text of an LLVM module while functions are traced."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from cdna.native.types import CompileError


@dataclass
class IrModule:
    symbols: dict[object, str] = field(default_factory=dict)  # of the functions and tables emitted so far
    declarations: dict[str, str] = field(default_factory=dict)
    definitions: list[str] = field(default_factory=list)

    def text(self) -> str:
        return "\n".join([*self.declarations.values(), *self.definitions])


@dataclass
class IrBlock:
    """The terminator is kept apart, so that a merge can still add conversions to a finished block."""

    name: str
    lines: list[str] = field(default_factory=list)
    terminator: str = "unreachable"


class Builder:
    """The function being traced. `block` is None where control cannot reach."""

    def __init__(self, module: IrModule) -> None:
        self.module = module
        self.blocks: list[IrBlock] = []
        self._names = 0
        self.block: IrBlock | None = self.new_block()

    def new_name(self) -> str:
        self._names += 1
        return f"%v{self._names}"

    def new_block(self) -> IrBlock:
        self.blocks.append(IrBlock(f"b{len(self.blocks)}"))
        return self.blocks[-1]

    def _open(self) -> IrBlock:
        if self.block is None:
            raise CompileError("this code follows a loop that never ends")
        return self.block

    def do(self, instruction: str) -> None:
        self._open().lines.append(instruction)

    def compute(self, instruction: str) -> str:
        name = self.new_name()
        self.do(f"{name} = {instruction}")
        return name

    def finish(self, terminator: str) -> IrBlock:
        block = self._open()
        block.terminator = terminator
        self.block = None
        return block

    def body(self) -> str:
        return "".join(
            f"{block.name}:\n  " + "\n  ".join([*block.lines, block.terminator]) + "\n"
            for block in self.blocks
        )


_current: ContextVar[Builder] = ContextVar("builder")


def current() -> Builder:
    try:
        return _current.get()
    except LookupError:
        raise CompileError("native code can only be called from native code or through a Library") from None


@contextmanager
def building(builder: Builder) -> Iterator[None]:
    token = _current.set(builder)
    try:
        yield
    finally:
        _current.reset(token)

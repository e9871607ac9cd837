"""Shrinks a failing input to one object, then to the fewest kernels, then to the fewest instructions."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress

from cdna import toolchain
from cdna.codeobject import CodeObject, CodeObjectError, Kernel
from cdna.codeobject.containers import ContainerKind, load_bytes
from patcher import listing
from quarantine.entry import FailureCase
from quarantine.reduction import Reduction, fewest, shrink_bytes

_S_NOP = bytes.fromhex("000080bf")


def shrink(reduction: Reduction) -> None:
    _unpack(reduction)
    try:
        code = CodeObject(reduction.best.data)
    except CodeObjectError:
        shrink_bytes(reduction)
        return
    _fewest_kernels(reduction, code)
    # Every later attempt is quicker in an object that holds nothing else.
    _rebuild(reduction, code)
    code = CodeObject(reduction.best.data)
    _rebuild(reduction, code, _blank_instructions(reduction, code))


def chosen_kernels(code: CodeObject, case: FailureCase) -> tuple[Kernel, ...]:
    return code.select(case.options.get("kernels", ()))


def _unpack(reduction: Reduction) -> None:
    case = reduction.best
    options = {name: value for name, value in case.options.items() if name not in ("target", "object")}
    with suppress(CodeObjectError):
        container = load_bytes(case.data)
        members = container.pick(case.options.get("target"), case.options.get("object"))
        for member in members if container.kind is not ContainerKind.OBJECT else ():
            if reduction.attempt(FailureCase(member.data(), options)):
                return


def _fewest_kernels(reduction: Reduction, code: CodeObject) -> None:
    def suffice(names: list[str]) -> bool:
        return bool(names) and reduction.attempt(
            FailureCase(code.data, reduction.best.options | {"kernels": names})
        )

    names = [kernel.name for kernel in chosen_kernels(code, reduction.best)]
    blamed = reduction.failure.kernel
    if len(names) > 1 and not (blamed in names and suffice([blamed])):
        fewest(names, suffice)


def _blank_instructions(reduction: Reduction, code: CodeObject) -> set[int]:
    """Overwrites with s_nop what the failure does not need, so that nothing moves. Gives those addresses."""
    entries = {kernel.entry for kernel in chosen_kernels(code, reduction.best)}
    # Device functions too, since the chosen kernels may call them.
    entries |= {function.address for function in code.functions} - {kernel.entry for kernel in code.kernels}
    sizes = {
        address: each.size for entry in entries for address, each in listing.instructions_at(code, entry)
    }
    offsets = {
        address: code.file_offset(address) for address, size in sizes.items() if size % len(_S_NOP) == 0
    }

    def suffice(kept: list[int]) -> bool:
        data = bytearray(code.data)
        for address in offsets.keys() - kept:
            data[offsets[address] : offsets[address] + sizes[address]] = _S_NOP * (
                sizes[address] // len(_S_NOP)
            )
        return reduction.attempt_data(bytes(data))

    return offsets.keys() - fewest(sorted(offsets), suffice)


def _rebuild(reduction: Reduction, code: CodeObject, without: Collection[int] = ()) -> None:
    data = rebuilt(code, reduction.best, without)
    if data is not None and (without or len(data) < len(code.data)):
        reduction.attempt_data(data)


def rebuilt(code: CodeObject, case: FailureCase, without: Collection[int] = ()) -> bytes | None:
    """An object with only the case's kernels; None if the assembler will not have them."""
    try:
        text = listing.source(code, chosen_kernels(code, case), without)
        return toolchain.assemble(text, target=code.target, flags=["-g0"]).data
    except (toolchain.ToolchainError, CodeObjectError):
        return None

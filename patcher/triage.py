"""The quarantine's handler for failures of the patcher."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from cdna.codeobject import DEFAULT_TARGET, CodeObject, CodeObjectError, Kernel
from cdna.codeobject.containers import load_bytes
from patcher import listing, shrink, transaction
from patcher.outcome import DEFAULT_ENGINE, Outcome, RequestError
from patcher.probes import UnknownInstrumenter, find_instrumenter
from quarantine.entry import Failure, FailureCase
from quarantine.reduction import Reduction
from quarantine.store import StoreError
from wavesan_support.commandline import counted, printable

_LARGEST_CASE = 256 * 1024
_TOO_LARGE = "The input is too large for a regression case; `quarantine minimize` it first."


class PatcherHandler:
    def replay(self, case: FailureCase) -> Failure | None:
        request = transaction.from_options(case.options)
        try:
            request = replace(request, engine=find_instrumenter(request.engine))
        except UnknownInstrumenter:
            raise StoreError(
                f"The entry's instrumenter, {request.engine!r}, is not installed here."
            ) from None
        try:
            return transaction.attempt(case.data, request).failure
        except RequestError as error:
            return Failure("refused", str(error), "request")

    def minimize(self, reduction: Reduction) -> None:
        shrink.shrink(reduction)

    def measure(self, case: FailureCase) -> str:
        kernels = [
            (code, kernel) for code in _objects(case.data) for kernel in shrink.chosen_kernels(code, case)
        ]
        listed = (each for code, kernel in kernels for _, each in listing.instructions_at(code, kernel.entry))
        count = sum(instruction.text != "s_nop 0" for instruction in listed)
        size = counted(len(case.data), "byte")
        return (
            f"{counted(len(kernels), 'kernel')}, {counted(count, 'instruction')}, {size}" if kernels else size
        )

    def excerpt(self, data: bytes, kernel: str | None, site: int | None) -> list[str]:
        for code in _objects(data):
            named = [each for each in code.kernels if each.name == kernel or len(code.kernels) == 1]
            if named or (kernel is None and site is not None):
                return listing.excerpt(
                    code, named[0].entry if site is None else site, marked=site is not None
                )
        return []

    def regression(self, case: FailureCase, failure: Failure) -> str:
        return regression_case(case, failure, self.replay)


def regression_case(
    case: FailureCase, failure: Failure, replay: Callable[[FailureCase], Failure | None]
) -> str:
    """A case file: assembly if that gives the same answer, and otherwise the bytes themselves."""
    now = replay(case)
    refused = now is not None and now.outcome in (Outcome.UNSUPPORTED, Outcome.MALFORMED)
    header = [f"expect patcher: {now.outcome if now and refused else 'handled'}"]
    header.append(f"engine: {case.options.get('engine', DEFAULT_ENGINE)}")
    header += [f"rung: {source}" for source in [case.options.get("force")] if source]
    with suppress(CodeObjectError):
        code = CodeObject(case.data)
        kernels = shrink.chosen_kernels(code, case)
        header += [f"launch: {_launch(kernel)}" for kernel in kernels if len(kernels) == 1]
        if data := shrink.rebuilt(code, case):
            again = replay(replace(case, data=data))
            if now.same_as(again) if now else again is None:
                header += [f"target: {code.target}"] * (code.target != DEFAULT_TARGET)
                return _case_file(failure, header, listing.source(code, kernels))
    return embedded_case(failure, header, case.data)


def embedded_case(failure: Failure, header: list[str], data: bytes) -> str:
    if len(data) > _LARGEST_CASE:
        raise StoreError(_TOO_LARGE)
    return _case_file(failure, [*header, f"object: section {listing.INPUT_SECTION}"], listing.embedded(data))


def _case_file(failure: Failure, header: list[str], body: str) -> str:
    if len(body) > _LARGEST_CASE:
        raise StoreError(_TOO_LARGE)
    summary = printable(" ".join(failure.reason.split()))
    return "".join(f"// {line}\n" for line in [summary, *header]) + "\n" + body


def _launch(kernel: Kernel) -> str:
    """A launch that fits the kernel's arguments, for whoever adds the case to refine."""
    arguments = [
        "u32[4096]=0" if each.pointer else f"u{8 * each.size}=0" if each.size in (1, 2, 4, 8) else "{0:u8=0}"
        for each in kernel.explicit_args
    ]
    return " ".join(["--grid 1 --block 64", *(f"--arg {each}" for each in arguments)])


def _objects(data: bytes) -> Iterator[CodeObject]:
    with suppress(CodeObjectError):
        for member in load_bytes(data).members:
            with suppress(CodeObjectError):
                if member.supported:
                    yield member.code()


HANDLER = PatcherHandler()

"""A code object made ready for an engine: its original, its patched copy, and what could not be patched."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from cdna.codeobject import CodeObject, Kernel
from engines.engine import EngineError
from engines.gaps import Gap, GapKind, as_clause
from patcher import abi
from patcher.manifest import KernelMap, Manifest, read_manifest
from patcher.outcome import Outcome, PatchRequest
from patcher.probes import Instrumenter

_LEFT_OUT = "It was left out when the object was patched."


@dataclass(frozen=True)
class PatchedObject:
    original: CodeObject
    patched: CodeObject  # the original itself, if nothing was patched
    manifest: Manifest | None
    reasons: Mapping[str, str]  # why a kernel was left as it was, by its name
    reason: str  # and why any other was
    renewed: bool = False  # the object came with the probes of an earlier release

    def map_of(self, kernel: str) -> KernelMap | None:
        """None for a kernel without probes."""
        return self.manifest.kernel(kernel) if self.manifest else None

    def unpatched_gap(self, kernel: Kernel) -> Gap:
        return GapKind.UNPATCHED.gap(kernel, cause=as_clause(self.reasons.get(kernel.name) or self.reason))


def is_outdated(manifest: Manifest, instrumenter: Instrumenter) -> bool:
    """Whether an earlier release made the probes. Raises EngineError for a later one, or another engine."""
    if manifest.engine != instrumenter.name:
        raise EngineError(f"The object carries the probes of {manifest.engine}, not of {instrumenter.name}.")
    if manifest.abi_version > abi.VERSION or manifest.trace_version > instrumenter.trace_version:
        raise EngineError("The object was patched by another version of wavesan; patch the original again.")
    return (manifest.abi_version, manifest.trace_version) != (abi.VERSION, instrumenter.trace_version)


def prepare(code: CodeObject, instrumenter: Instrumenter, kernels: tuple[str, ...]) -> PatchedObject:
    """Patches the named kernels, or all, through the patcher's transaction, unless the object has probes.

    Probes of an earlier release are replaced, in the same kernels: the manifest gives the original back.
    """
    manifest = read_manifest(code.data)
    if manifest is None or manifest.mutant:
        return _patched(code, instrumenter, kernels, "It was not among the chosen kernels.")
    must_renew, original = is_outdated(manifest, instrumenter), CodeObject(manifest.restore(code.data))
    if not must_renew:
        return PatchedObject(original, code, manifest, {}, _LEFT_OUT)
    chosen = tuple(each.name for each in original.select(kernels) if manifest.kernel(each.name))
    if not chosen:
        return PatchedObject(original, original, None, {}, _LEFT_OUT)
    return replace(_patched(original, instrumenter, chosen, _LEFT_OUT), renewed=True)


def _patched(
    code: CodeObject, instrumenter: Instrumenter, kernels: tuple[str, ...], why_not: str
) -> PatchedObject:
    from patcher.transaction import patch  # noqa: PLC0415 (slow to import, and a patched object needs none)

    result = patch(code.data, PatchRequest(instrumenter, kernels))
    reasons = {kernel.name: kernel.reason for kernel in result.kernels}
    if result.outcome is Outcome.MODIFIED and result.data is not None:
        return PatchedObject(code, CodeObject(result.data), read_manifest(result.data), reasons, why_not)
    entry = f" See `quarantine show {result.quarantine}`." if result.quarantine else ""
    return PatchedObject(code, code, None, reasons, result.reason + entry)

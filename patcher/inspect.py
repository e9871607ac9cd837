"""Lists the objects and kernels of a file, and whether they are patched."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from cdna.codeobject import CodeObjectError, Kernel, Malformed, NoSuchObject, Unreadable
from cdna.codeobject.containers import Member, load
from patcher.manifest import ManifestError, read_manifest
from patcher.outcome import Outcome, PatchRequest, RequestError
from wavesan_support.limits import Limits
from wavesan_support.serve import Reporter


def inspect(path: Path, choice: PatchRequest, *, reporter: Reporter) -> dict[str, Any] | RequestError:
    """The document that `patcher inspect --json` prints. It has an "outcome" only if something is wrong."""
    document: dict[str, Any] = {"file": str(path), "kind": None, "objects": [], "kernels": []}
    try:
        container = load(path)
        reporter.limit(Limits.scaled(sum(member.size for member in container.members) // 16))
        document["kind"] = container.kind.value
        document["objects"] = [_listed(member) for member in container.members]
        chosen = container.pick(choice.target, choice.object)
        for done, member in enumerate(chosen):
            reporter.progress("reading", done, len(chosen))
            document["objects"][member.index]["skipped"] = False
            _read(member, choice, document)
        # Those of the other supported target can be chosen with --object, so they need their hashes too.
        for member in container.members:
            document["objects"][member.index]["sha256"] = member.sha256 if member.supported else None
    except (NoSuchObject, Unreadable) as error:
        return RequestError(str(error))
    except CodeObjectError as error:
        document |= _trouble(error)
    if choice.kernels and not document["kernels"] and "outcome" not in document:
        return RequestError(f"No kernel matches {' or '.join(map(repr, choice.kernels))}.")
    return document


def _trouble(error: Exception) -> dict[str, str]:
    outcome = Outcome.MALFORMED if isinstance(error, Malformed | ManifestError) else Outcome.UNSUPPORTED
    return {"outcome": outcome.value, "reason": str(error)}


def _listed(member: Member) -> dict[str, Any]:
    return {
        "target": member.target,
        "label": member.label,
        "size": member.size,
        "sha256": None,
        "skipped": True,
    }


def _read(member: Member, choice: PatchRequest, document: dict[str, Any]) -> None:
    listed = document["objects"][member.index]
    try:
        code = member.code()
        manifest = read_manifest(code.data)
    except (CodeObjectError, ManifestError) as error:
        listed |= _trouble(error)
        if document.get("outcome") != Outcome.MALFORMED:
            document |= _trouble(error)
        return
    listed |= {"abi_version": code.abi_version, "kernels": len(code.kernels), "lines": code.has_lines}
    listed["patched"] = manifest and {
        "engine": manifest.engine,
        "original": manifest.input_hash,
        "trace_version": manifest.trace_version,
        "mutant": manifest.mutant,
    }
    for kernel in code.select(choice.kernels):
        function = code.function_at(kernel.entry)
        place = {"object": code.sha256, "entry": kernel.entry, "code_size": function.size if function else 0}
        patched = manifest is not None and manifest.kernel(kernel.name) is not None
        document["kernels"].append(_kernel(kernel) | place | {"patched": patched})


def _kernel(kernel: Kernel) -> dict[str, Any]:
    descriptor = kernel.descriptor
    return {
        "name": kernel.name,
        "demangled": kernel.demangled,
        "vgprs": descriptor.vgprs,
        "agprs": descriptor.agprs,
        "sgprs": descriptor.sgprs,
        "lds": descriptor.group_segment_fixed_size,
        "scratch": descriptor.private_segment_fixed_size,
        "dynamic_stack": bool(descriptor.uses_dynamic_stack),
        "max_block": kernel.metadata.max_flat_workgroup_size,
        "kernarg_size": kernel.kernarg_size,
        "kernarg_preload": descriptor.kernarg_preload_length,
        "args": [
            {"name": each.name, "offset": each.offset, "size": each.size, "kind": each.value_kind}
            for each in kernel.explicit_args
        ],
    }

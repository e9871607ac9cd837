"""Validates a patched object from its bytes and the original's. It checks the manifest and never trusts it.

docs/internals/validation.md says what is proved, and what is not.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Container, Iterator
from typing import NamedTuple

from cdna.codeobject import CodeObject, CodeObjectError
from cdna.flow import Program, collector_paused
from patcher.manifest import KernelMap, Manifest, ManifestError, read_manifest
from patcher.validate.problems import Problem, ValidationCheck

__all__ = ["Pair", "Problem", "ValidationCheck", "check_file", "validate"]


class Pair(NamedTuple):
    """An original and a patched object, whose manifest makes claims that can be checked."""

    original: CodeObject
    patched: CodeObject
    manifest: Manifest

    def unproved(self, proofs: Container[bytes]) -> Iterator[KernelMap]:
        """The claims that are still to be checked, given what `Validation.prove` has returned."""
        from patcher.validate.layout import Words  # noqa: PLC0415 (start-up: numpy)
        from patcher.validate.proofs import fingerprint  # noqa: PLC0415 (start-up: numpy)

        for claim in self.manifest.kernels:
            code = Words.within(self.patched, range(claim.entry, claim.end))
            if fingerprint(self.original, claim, self.patched.kernel(claim.name), code) not in proofs:
                yield claim


@collector_paused()
def validate(
    original: bytes,
    patched: bytes,
    progress: Callable[[int, int], None] | None = None,
    *,
    program: Program | None = None,
) -> list[Problem]:
    """What is wrong with a patched object; nothing if it is valid.

    `progress` is told how many kernels are done, and their total. `program` saves analysing the original
    a second time, and is used only if it is of these very bytes. Raises CodeObjectError for an unsound
    original, and never for an unsound patched object.
    """
    from patcher.validate.kernel import Validation  # noqa: PLC0415 (start-up: numpy)

    own = program if program and program.code.data == original else Program(CodeObject(original))
    if patched == original:
        return []
    problems, pair = check_file(own.code, patched)
    if pair is None:
        return problems
    validation = Validation(own)
    for done, claim in enumerate(pair.manifest.kernels, 1):
        problems += validation.check(claim, pair.patched, pair.manifest.mutant)
        if own is not program:
            own.forget(own.code.kernel(claim.name))
        if progress is not None:
            progress(done, len(pair.manifest.kernels))
    return problems


def check_file(original: CodeObject, patched: bytes) -> tuple[list[Problem], Pair | None]:
    """All checks but those of each kernel's copy. There is no pair only if a problem prevents those."""
    from patcher.validate.structure import check_structure  # noqa: PLC0415 (start-up: pyelftools)
    from patcher.validate.untouched import check_untouched  # noqa: PLC0415 (start-up: as above)

    try:
        code = CodeObject(patched)
        manifest = read_manifest(patched, on_demand=True)
    except CodeObjectError as error:
        return [Problem(ValidationCheck.STRUCTURE, str(error))], None
    except ManifestError as error:
        return [Problem(ValidationCheck.MANIFEST, str(error))], None
    if manifest is None:
        message = "The object differs from the original, and has no manifest."
        return [Problem(ValidationCheck.MANIFEST, message)], None
    problems = list(check_structure(code))
    if (manifest.input_hash, manifest.input_size) != (original.sha256, len(original.data)):
        problems.append(
            Problem(ValidationCheck.MANIFEST, "The object was patched from another original than this one.")
        )
    problems = problems or list(_check_claims(original, code, manifest))
    if problems:
        return problems, None
    problems = list(check_untouched(original, code, manifest))
    if not problems:
        try:
            deque(manifest.restored_parts(code.data), maxlen=0)
        except ManifestError:
            problems.append(
                Problem(ValidationCheck.MANIFEST, "The manifest does not lead back to the original's bytes.")
            )
    return problems, Pair(original, code, manifest)


def _check_claims(original: CodeObject, patched: CodeObject, manifest: Manifest) -> Iterator[Problem]:
    names = {kernel.name for kernel in original.kernels}
    if names != {kernel.name for kernel in patched.kernels}:
        yield Problem(
            ValidationCheck.UNTOUCHED, "The patched object does not have the same kernels as the original."
        )
    if len({claim.name for claim in manifest.kernels} & names) != len(manifest.kernels):
        yield Problem(
            ValidationCheck.MANIFEST, "The manifest names a kernel twice, or one that the original lacks."
        )
    free = original.image_size
    for claim in manifest.kernels:
        if not free <= claim.entry <= claim.end:
            message = "The copy overlaps the original's addresses or another kernel's copy."
            yield Problem(ValidationCheck.MANIFEST, message, claim.name, claim.entry)
        free = claim.end

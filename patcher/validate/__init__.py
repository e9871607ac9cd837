"""Validates a patched object from its bytes and the original's. It checks the manifest and never trusts it.

docs/internals/validation.md says what is proved, and what is not.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from itertools import islice

from cdna.codeobject import CodeObject, CodeObjectError
from cdna.flow import Program, collector_paused
from patcher.manifest import Manifest, ManifestError, read_manifest
from patcher.validate.problems import Problem, ValidationCheck

__all__ = ["Problem", "ValidationCheck", "validate"]

_PROBLEMS_PER_KERNEL = 20


@collector_paused()
def validate(
    original: bytes,
    patched: bytes,
    progress: Callable[[int, int], None] | None = None,
    *,
    program: Program | None = None,
    part: Collection[str] | None = None,
) -> list[Problem]:
    """What is wrong with a patched object; nothing if it is valid.

    `progress` is told how many kernels are done, and their total. `program` saves analysing the original
    a second time, and is used only if it is of these very bytes. Raises CodeObjectError for an unsound
    original, and never for an unsound patched object.

    `part` shares the work among processes: some kernels' names check only those copies, and no names only
    the file as a whole. The object is valid if that part and one for each patched kernel all find nothing.
    """
    from patcher.validate.kernel import Validation  # noqa: PLC0415 (start-up: numpy)
    from patcher.validate.structure import check_structure  # noqa: PLC0415 (start-up: pyelftools)
    from patcher.validate.untouched import check_untouched  # noqa: PLC0415 (start-up: as above)

    if program is None or program.code.data != original:
        program = Program(CodeObject(original))
    if patched == original:
        return []
    try:
        code = CodeObject(patched)
        manifest = read_manifest(patched)
    except CodeObjectError as error:
        return [Problem(ValidationCheck.STRUCTURE, str(error))]
    except ManifestError as error:
        return [Problem(ValidationCheck.MANIFEST, str(error))]
    if manifest is None:
        return [
            Problem(ValidationCheck.MANIFEST, "The object differs from the original, and has no manifest.")
        ]
    whole_file = not part
    problems = list(check_structure(code)) if whole_file else []
    if whole_file and (manifest.input_hash, manifest.input_size) != (program.code.sha256, len(original)):
        problems.append(
            Problem(ValidationCheck.MANIFEST, "The object was patched from another original than this one.")
        )
    problems = problems or list(_check_claims(program.code, code, manifest))
    if problems:
        return problems
    if whole_file:
        problems += check_untouched(program.code, code, manifest)
    chosen = None if part is None else set(part)
    claims = [claim for claim in manifest.kernels if chosen is None or claim.name in chosen]
    if claims:
        validation = Validation(program, code, manifest)
        for done, claim in enumerate(claims, 1):
            problems += islice(validation.check(claim), _PROBLEMS_PER_KERNEL)
            if progress is not None:
                progress(done, len(claims))
    if whole_file and not problems:
        try:
            manifest.restore(code.data)
        except ManifestError:
            problems.append(
                Problem(ValidationCheck.MANIFEST, "The manifest does not lead back to the original's bytes.")
            )
    return problems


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

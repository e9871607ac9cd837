"""Rewrites and validates, with no bounds of its own: the part of a transaction that runs in the worker."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from cdna.codeobject import CodeObject, CodeObjectError, Malformed, NoSuchObject, Unreadable
from cdna.codeobject.containers import Container, ContainerKind, Member, load, load_bytes
from cdna.codeobject.regions import Region
from cdna.flow import Program
from patcher import parallel, rewrite
from patcher.destination import member_file_name
from patcher.manifest import RegisterSource
from patcher.outcome import KernelOutcome, ObjectOutcome, Outcome, PatchRequest, RequestError, Result
from patcher.probes import Instrumenter, UnknownInstrumenter, find_instrumenter
from patcher.refusals import Reason
from patcher.spool import chunks, joined
from patcher.validate import ValidationCheck
from quarantine.entry import Failure
from wavesan_support.limits import Limits
from wavesan_support.serve import Reporter, describe_exception

# An object that is patched already fails its whole file, with or without `fail_closed`.
_REPATCHED = (Reason.ALREADY_PATCHED.code, Reason.UNREADABLE_MANIFEST.code)
_LARGEST_IN_MEMORY = 4 << 20


def patch_code(
    code: CodeObject,
    request: PatchRequest,
    reporter: Reporter,
    folder: Path | None = None,
    program: Program | None = None,
) -> Result:
    """One object. It can come back `modified` only by way of the validator.

    With a `folder`, the data of a large object stays in a temporary file there: read it with `chunks`.
    """
    options = rewrite.RewriteOptions(
        request.fail_closed, RegisterSource(request.force) if request.force else None
    )
    answer, problems = parallel.patch(
        code,
        _instrumenter(request),
        request.kernels,
        options,
        reporter.progress,
        folder=folder,
        program=program,
    )
    kernels = tuple(
        KernelOutcome(
            each.name,
            code.sha256,
            each.sites,
            each.patched,
            tuple(map(str, each.sources)),
            each.refusal.reason if each.refusal else "",
        )
        for each in answer.kernels
    )
    if isinstance(answer, rewrite.Refusal):
        failure = Failure(Outcome.UNSUPPORTED, answer.reason, answer.cause, answer.kernel, answer.address)
        return failed(failure, kernels)
    if answer.data is None:
        return Result(Outcome.UNCHANGED, _summary(kernels), kernels, data=code.data)
    if not problems:
        return Result(
            Outcome.MODIFIED, _summary(kernels), kernels, data=answer.data if folder else answer.data[:]
        )
    first = problems[0]
    if first.check is ValidationCheck.STRUCTURE and (inherited := _inherited_damage(code)):
        return inherited
    reason = f"The patched object failed validation, which is a bug in wavesan: {str(first).rstrip('.')}."
    failure = Failure(Outcome.INVALID, reason, first.check.value, first.kernel, first.site, first.address)
    return replace(failed(failure, kernels), rejected=answer.data[:], log="\n".join(map(str, problems[:100])))


def _inherited_damage(code: CodeObject) -> Result | None:
    """Damage that is too slow to look for in every input, such as a hash table that misses its symbols."""
    from patcher.validate.structure import check_structure  # noqa: PLC0415 (start-up: pyelftools)

    for problem in check_structure(code):
        return refused(Malformed("a second reader", f"rejects it ({problem.message.rstrip('.')})"))
    return None


def failed(failure: Failure, kernels: Iterable[KernelOutcome] = ()) -> Result:
    unpatched = tuple(replace(each, patched=0) for each in kernels)
    return Result(Outcome(failure.outcome), failure.reason, unpatched, failure=failure)


def refused(error: CodeObjectError) -> Result:
    """The cause is the function that refused the input, and the ELF field if it names one."""
    if not isinstance(error, Malformed):
        return failed(Failure(Outcome.UNSUPPORTED, str(error), describe_exception(error)[1]))
    cause = describe_exception(error)[1] + f", {error.field}" * error.field.isidentifier()
    return failed(Failure(Outcome.MALFORMED, str(error), cause))


def patch_data(data: bytes, request: PatchRequest, *, reporter: Reporter) -> Result | RequestError:
    """A bare object in memory."""
    try:
        return patch_code(CodeObject(data), request, reporter)
    except CodeObjectError as error:
        return refused(error)
    except RequestError as error:
        return error


def patch_file(
    source: Path | bytes, draft: Path, request: PatchRequest, *, reporter: Reporter
) -> Result | RequestError:
    """Any input. If the outcome commits, `draft` is complete: a folder or a file, as the input needs."""
    try:
        if request.force not in (None, *RegisterSource):
            raise RequestError(
                f"The register source must be one of {', '.join(RegisterSource)}, not {request.force!r}."
            )
        request = replace(request, engine=_instrumenter(request))
        container = load(source) if isinstance(source, Path) else load_bytes(source)
        return _Job(container, draft, request, reporter).run()
    except (NoSuchObject, Unreadable, RequestError) as error:
        return RequestError(str(error))
    except CodeObjectError as error:
        return refused(error)
    except OSError as error:
        if error.filename is not None and not str(error.filename).startswith(str(draft.parent)):
            raise
        return unwritable(error)


def unwritable(error: OSError) -> Result:
    reason = f"The output could not be written: {error.strerror or error}."
    return failed(Failure(Outcome.ABORTED, reason, f"unwritable, errno {error.errno}"))


def _instrumenter(request: PatchRequest) -> Instrumenter:
    try:
        return find_instrumenter(request.engine)
    except UnknownInstrumenter as error:
        raise RequestError(str(error)) from None


def _summary(kernels: Sequence[KernelOutcome]) -> str:
    patched, left = sum(each.patched > 0 for each in kernels), sum(bool(each.reason) for each in kernels)
    if not patched:
        return "There is nothing to instrument."
    sites = sum(each.patched for each in kernels)
    text = f"Patched {sites:,} site{'s' * (sites != 1)} in {patched:,} kernel{'s' * (patched != 1)}"
    return f"{text}; {left:,} could not be patched." if left else f"{text}."


@dataclass
class _Job:
    container: Container
    draft: Path
    request: PatchRequest
    reporter: Reporter
    results: dict[int, Result] = field(default_factory=dict)  # by member, without their bytes
    written: dict[int, Path] = field(default_factory=dict)
    matched: set[str] = field(default_factory=set)

    def run(self) -> Result:
        self._allow(self.container.members)
        members = self.container.pick(self.request.target, self.request.object)
        parts = self.draft if self.container.kind.gives_folder else self.draft.with_name("parts")
        parts.mkdir()
        known: dict[str, int] = {}
        for member in members:
            first = known.setdefault(member.sha256, member.index)
            if first == member.index:
                self._patch(member, parts / member_file_name(member.sha256, member.target))
            else:
                self.results[member.index] = replace(self.results[first], kernels=())
                if first in self.written:
                    self.written[member.index] = self.written[first]
            # A refusal ends nothing yet, so that one run reports them all.
            if first not in self.written and self.results[first].outcome is not Outcome.UNSUPPORTED:
                return self._conclude(self.results[first])
        if fatal := [self.results[index] for index in known.values() if index not in self.written]:
            others = f" In all, {len(fatal):,} objects are refused." * (len(fatal) > 1)
            return self._conclude(replace(fatal[0], reason=fatal[0].reason + others))
        outcomes = {result.outcome for result in self.results.values()}
        if Outcome.UNSUPPORTED in outcomes and Outcome.MODIFIED not in outcomes:
            return self._conclude(next(each for each in self.results.values() if each.failure))
        for glob in self.request.kernels:
            if glob not in self.matched:
                raise RequestError(f"No kernel matches {glob!r}; `patcher inspect` lists them.")
        outcome = Outcome.MODIFIED if Outcome.MODIFIED in outcomes else Outcome.UNCHANGED
        self._assemble(outcome)
        return self._conclude(Result(outcome, _summary(self._kernels())))

    def _allow(self, members: Sequence[Member]) -> None:
        """Time goes with all of the code, and memory with the largest object, now that sizes are known."""
        sizes = [member.size for member in members if member.supported]
        time = Limits.scaled(sum(sizes) + sum(member.size for member in members) // 50, self.request.seconds)
        self.reporter.limit(replace(time, memory=Limits.scaled(max(sizes, default=0)).memory))

    def _patch(self, member: Member, path: Path) -> None:
        """Writes the object's new contents, unless its failure is the whole file's."""
        try:
            code = self._read(member)
            self.matched.update(glob for glob in self.request.kernels if code.select([glob]))
            result = patch_code(code, self.request, self.reporter, self.draft.parent)
        except CodeObjectError as error:
            result = refused(error)
        self.results[member.index] = replace(result, data=None)
        repatched = result.failure is not None and result.failure.cause in _REPATCHED
        tolerated = result.outcome is Outcome.UNSUPPORTED and not self.request.fail_closed and not repatched
        if result.data is not None or tolerated:
            with path.open("wb") as file:
                file.writelines(member.content.chunks() if result.data is None else chunks(result.data))
            self.written[member.index] = path

    def _read(self, member: Member) -> CodeObject:
        if member.size <= _LARGEST_IN_MEMORY:
            return member.code()
        return member.code(partial(joined, folder=self.draft.parent))

    def _assemble(self, outcome: Outcome) -> None:
        if self.container.kind is ContainerKind.OBJECT:
            self.written[0].rename(self.draft)
        elif self.container.kind is ContainerKind.BUNDLE:
            with self.draft.open("wb") as file:
                if outcome is Outcome.UNCHANGED:
                    file.writelines(self.container.content.chunks())
                else:
                    self.container.rebuild(file, {index: _lazy(path) for index, path in self.written.items()})
            self._check_bundle()

    def _check_bundle(self) -> None:
        """What was validated must be what the new bundle gives back."""
        for old, new in zip(self.container.members, load(self.draft).members, strict=True):
            meant = replace(old, content=_lazy(self.written[old.index])) if old.index in self.written else old
            if (new.label, new.sha256) != (meant.label, meant.sha256):
                raise AssertionError(f"the rebuilt bundle does not give back {old.label}")

    def _kernels(self) -> tuple[KernelOutcome, ...]:
        return tuple(kernel for result in self.results.values() for kernel in result.kernels)

    def _conclude(self, result: Result) -> Result:
        in_folder = result.outcome.committed and self.container.kind.gives_folder
        objects = []
        for member in self.container.members:
            own = self.results.get(member.index)
            if own is None:
                objects.append(ObjectOutcome(member.target, member.label, None))
            else:
                name = self.written[member.index].name if in_folder else None
                objects.append(
                    ObjectOutcome(member.target, member.label, own.outcome, member.sha256, own.reason, name)
                )
        kernels = self._kernels()
        if not result.outcome.committed:
            kernels = tuple(replace(each, patched=0) for each in kernels)
        return replace(result, kernels=kernels, objects=tuple(objects))


def _lazy(path: Path) -> Region:
    """A file that is open only while it is read, since a bundle may have more parts than we may open."""
    return Region(lambda offset, size: Region.of_file(path).fetch(offset, size), 0, path.stat().st_size)

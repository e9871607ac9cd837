"""Patching as a transaction: a bounded worker patches and validates a copy, and then we commit or quarantine.

    result = patch(data, PatchRequest("record-replay", fail_closed=True))  # bytes in, bytes out
    result = apply(Path("app"), Path("patched"), PatchRequest())          # files, containers included

Both give a typed Result whatever the input, and raise only RequestError.
"""

from __future__ import annotations

import errno
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from patcher import destination
from patcher.outcome import Outcome, PatchRequest, RequestError, Result
from wavesan_support import bounded
from wavesan_support.bounded import BoundedRun, Limits, Progress
from wavesan_support.files import staging
from wavesan_support.serve import named

HANDLER = "patcher"
_CHUNK = 1 << 20


def patch(
    data: bytes,
    request: PatchRequest,
    progress: Progress | None = None,
    *,
    quarantine: bool = True,
    cache: bool = True,
) -> Result:
    """Patches one bare code object. `result.data` is the validated output if `result.outcome.committed`."""
    from patcher import cache as results  # noqa: PLC0415 (start-up: `apply` does without msgspec)

    request = _resolved(request)
    key = results.key(data, request) if cache else None
    if key and (known := results.fetch(key)):
        return known
    result = _in_worker(
        partial(named, "patcher.worker:patch_data", data, request), len(data), request, progress
    )
    if key and result.outcome.committed:
        results.keep(key, result)
    return _quarantined(result, data, request) if quarantine else result


def apply(source: Path, out: Path, request: PatchRequest, progress: Progress | None = None) -> Result:
    """Patches a file. `out` is as it was unless the outcome commits, and the input is never written."""
    size = _readable_size(source)
    real = destination.resolve(source, out)
    with ExitStack() as stack:
        try:
            draft = stack.enter_context(staging(real.parent)) / "draft"
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise RequestError(f"Cannot write {out}: {error.strerror}.") from None
            return _quarantined(_unwritable(error), source, request)
        job = partial(named, "patcher.worker:patch_file", source, draft, request)
        result = _in_worker(job, size, request, progress)
        if result.outcome.committed:
            try:
                destination.commit(draft, real)
            except OSError as error:
                result = _unwritable(error)
    return _quarantined(result, source, request)


def attempt(data: bytes, request: PatchRequest) -> Result:
    """What `apply` would answer for a file with these bytes. It keeps nothing and quarantines nothing."""
    with tempfile.TemporaryDirectory(prefix="wavesan-") as folder:
        job = partial(named, "patcher.worker:patch_file", data, Path(folder) / "draft", request)
        return _in_worker(job, len(data), request, None)


def _in_worker(
    job: partial[Result | RequestError], size: int, request: PatchRequest, progress: Progress | None
) -> Result:
    run = bounded.call(job, Limits.scaled(size, request.seconds), reporter=True, progress=progress)
    if isinstance(run.value, RequestError):
        raise run.value
    if run.value is None:
        return _aborted(run)
    return replace(run.value, log="\n".join(filter(None, (run.value.log, run.log))))


def _aborted(run: BoundedRun[Any]) -> Result:
    from quarantine.entry import Failure  # noqa: PLC0415 (start-up: only a failure needs msgspec)

    failure = Failure(Outcome.ABORTED, f"The patcher {run.reason}.", run.cause)
    return Result(Outcome.ABORTED, failure.reason, failure=failure, log=run.log)


def _unwritable(error: OSError) -> Result:
    from patcher.worker import unwritable  # noqa: PLC0415 (start-up: it imports the whole patcher)

    return unwritable(error)


def _readable_size(source: Path) -> int:
    try:
        return source.stat().st_size
    except OSError as error:
        raise RequestError(f"Cannot read {source}: {error.strerror}.") from None


def _resolved(request: PatchRequest) -> PatchRequest:
    from patcher import probes  # noqa: PLC0415 (start-up: it imports the instruction set)

    try:
        engine = probes.find_instrumenter(request.engine)
    except probes.UnknownInstrumenter as error:
        raise RequestError(str(error)) from None
    return replace(request, engine=engine, kernels=tuple(request.kernels))


def _quarantined(result: Result, source: Path | bytes, request: PatchRequest) -> Result:
    if result.failure is None:
        return result
    from quarantine.store import QuarantineStore, StoreError  # noqa: PLC0415 (start-up: rarely needed)

    origin = str(source.absolute()) if isinstance(source, Path) else ""
    data = _chunks(source) if isinstance(source, Path) else source
    try:
        entry = QuarantineStore().record(
            HANDLER,
            result.failure,
            data,
            to_options(request),
            source=origin,
            log=result.log,
            output=result.rejected,
        )
    except StoreError as error:
        return replace(result, warning=str(error))
    return replace(result, quarantine=entry.id, warning=entry.note)


def _chunks(source: Path) -> Iterator[bytes]:
    from cdna.codeobject.limits import OBJECT_BYTES  # noqa: PLC0415 (start-up: it imports the ELF reader)

    if source.stat().st_size > OBJECT_BYTES:
        raise OSError(f"the input is over {OBJECT_BYTES:,} bytes")
    with source.open("rb") as file:
        yield from iter(partial(file.read, _CHUNK), b"")


def to_options(request: PatchRequest) -> dict[str, Any]:
    """A request as JSON. An instrumenter is stored as its name alone."""
    options = {each.name: getattr(request, each.name) for each in fields(request)}
    engine = request.engine if isinstance(request.engine, str) else request.engine.name
    return options | {"engine": engine, "kernels": list(request.kernels)}


def from_options(options: dict[str, Any]) -> PatchRequest:
    known = {each.name: options[each.name] for each in fields(PatchRequest) if each.name in options}
    return replace(PatchRequest(**known), kernels=tuple(options.get("kernels", ())))

"""The file under test: compiles or opens it, and finds its objects and kernels."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from cdna import toolchain
from cdna.codeobject import DEFAULT_TARGET, CodeObject, Kernel, containers, names
from cdna.device import DeviceError
from cdna.hip.presence import require_gpu
from cdna.target import TARGETS
from patcher.manifest import Manifest, read_manifest
from wavesan.errors import UsageError, about, listed, suggestion
from wavesan.recipe.files import read_bytes
from wavesan.recipe.job import Job
from wavesan.recipe.model import DeviceName
from wavesan.report.model import ObjectSeen


@dataclass(frozen=True, eq=False)
class InputObject:
    code: CodeObject

    @cached_property
    def manifest(self) -> Manifest | None:
        return read_manifest(self.code.data)

    @property
    def carried_engine(self) -> str | None:
        """The engine whose probes it holds. A fault mutant holds none."""
        return self.manifest.engine if self.manifest and not self.manifest.mutant else None

    @cached_property
    def originals(self) -> list[CodeObject]:
        """What the offsets of findings may point into."""
        return (
            [CodeObject(self.manifest.restore(self.code.data)), self.code] if self.manifest else [self.code]
        )


class InputFile:
    def __init__(self, job: Job) -> None:
        self.path = job.file
        read_bytes(self.path, 0)
        with about("" if is_source(self.path) else str(self.path)):
            container = (
                containers.load_bytes(compile_source(job))
                if is_source(self.path)
                else containers.load(self.path)
            )
            gpu = _gpu_target(job)
            usable = any(member.target == gpu for member in container.members)
            picked = container.pick(job.target or (gpu if usable else None), job.recipe.object_hash)
        self._members = list({member.sha256: member for member in picked}.values())
        self._skipped = [member for member in container.members if member.target != picked[0].target]
        self._kept: dict[str, InputObject] = {}

    def skipped(self) -> list[ObjectSeen]:
        return [
            ObjectSeen(file=str(self.path), hash=member.sha256, target=member.target, skipped=True)
            for member in self._skipped
        ]

    def seen(self, source: InputObject) -> ObjectSeen:
        return ObjectSeen(file=str(self.path), hash=source.code.sha256, target=source.code.target)

    def select(self, globs: Sequence[str]) -> Iterator[tuple[InputObject, tuple[Kernel, ...]]]:
        """Each object that has kernels which fit, read one at a time. Every glob must fit something."""
        unmatched = list(globs)
        known: list[str] = []
        for member in self._members:
            with about(str(self.path)):
                source = self._kept.get(member.sha256) or InputObject(member.code())
            kernels = source.code.select(globs)
            known += [kernel.name for kernel in source.code.kernels]
            unmatched = [glob for glob in unmatched if not any(kernel.matches(glob) for kernel in kernels)]
            if kernels or not globs:
                yield source, kernels
        if unmatched:
            choices = suggestion(unmatched[0], dict.fromkeys(map(names.qualified_name, known)))
            raise UsageError(f"{self.path} has no kernel that matches {unmatched[0]!r}{choices}")

    def kernel(self, globs: Sequence[str]) -> tuple[InputObject, Kernel]:
        """The one kernel that fits."""
        found = [(source, kernel) for source, kernels in self.select(globs) for kernel in kernels]
        if not found:
            raise UsageError(f"{self.path} has no kernels.")
        kernels = list(dict.fromkeys(kernel.name for _, kernel in found))
        if len(kernels) > 1:
            which = f" that match {' or '.join(map(repr, globs))}" if globs else ""
            choices = listed([names.demangle(name) for name in kernels[:6]] + kernels[6:])
            raise UsageError(
                f"{self.path} has {len(kernels):,} kernels{which}; choose one with --kernel: {choices}.",
                {"kernels": kernels},
            )
        if len(found) > 1:
            hashes = listed([source.code.sha256[:12] for source, _ in found])
            raise UsageError(
                f"Several objects hold {found[0][1].demangled}; choose one with --object: {hashes}."
            )
        source, kernel = found[0]
        return self._kept.setdefault(source.code.sha256, source), kernel


def _gpu_target(job: Job) -> str | None:
    """The target of the GPU that the job will launch on. If there is none, opening the device says why."""
    if job.recipe.device is DeviceName.HIP and job.recipe.launch and not job.target:
        with suppress(DeviceError):
            return target if (target := require_gpu()) in TARGETS else None
    return None


def is_source(path: Path) -> bool:
    return path.suffix in toolchain.HIP_SUFFIXES + toolchain.ASSEMBLY_SUFFIXES


def compile_source(job: Job) -> bytes:
    try:
        return toolchain.build(job.file, **build_settings(job))
    except toolchain.ToolchainError as error:
        raise UsageError(str(error), {"log": error.log}) from error


def build_settings(job: Job) -> dict[str, Any]:
    """The keywords for `toolchain.build`."""
    flags = [f"-D{define}" for define in job.recipe.defines]
    flags += [f"-I{job.folder.path(folder).absolute()}" for folder in job.recipe.include]
    if job.folder.mirror:
        # A worker's copy of the source must give the very object that the original does.
        flags.append(f"-ffile-prefix-map={job.folder.mirror}/=/")
    return {
        "target": job.target or _gpu_target(job) or DEFAULT_TARGET,
        "flags": flags,
        "toolchain": toolchain.find_toolchain(),
    }

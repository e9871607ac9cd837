"""Binds each launch of a recipe to its kernel, and refuses what a GPU would refuse."""

import math
import re
from dataclasses import dataclass

from cdna.codeobject import Kernel
from cdna.device import Dim3, Launch
from cdna.target import TARGETS
from wavesan.errors import UsageError, about, counted
from wavesan.execution.input_file import InputFile, InputObject
from wavesan.launch import triton_cache
from wavesan.launch.grammar import Argument
from wavesan.launch.layout import ArgumentSlot, kernarg_slots
from wavesan.launch.lds import forgotten, needs_dynamic_lds
from wavesan.recipe.job import Job, check_pointers
from wavesan.recipe.model import LaunchSpec

_LARGEST_BLOCK = 1024
_LARGEST_GRID = 2**32 - 1  # work-items along an axis, and workgroups in all


@dataclass(frozen=True)
class LaunchStep:
    source: InputObject
    kernel: Kernel
    grid: Dim3  # in workgroups
    block: Dim3
    lds: int | None  # None: nobody said
    slots: list[ArgumentSlot]
    prefix: str  # of the names of buffers that are written in place

    def launch(self, kernarg: bytes) -> Launch:
        x, y, z = (groups * size for groups, size in zip(self.grid, self.block, strict=True))
        return Launch(self.kernel, (x, y, z), self.block, kernarg, self.lds or 0)


def bind(job: Job, file: InputFile) -> list[LaunchStep]:
    check_pointers(job)
    steps = []
    for index, (spec, arguments) in enumerate(zip(job.recipe.launch, job.arguments, strict=True)):
        with about(f"launch[{index}]" if len(job.arguments) > 1 else ""):
            source, kernel = file.kernel([spec.kernel] if spec.kernel else job.recipe.kernels)
            prefix = f"launch{index}.arg" if index else "arg"
            steps.append(_step(file, source, kernel, spec, arguments, prefix))
    return steps


def _step(
    file: InputFile,
    source: InputObject,
    kernel: Kernel,
    spec: LaunchSpec,
    arguments: tuple[Argument, ...],
    prefix: str,
) -> LaunchStep:
    grid, lds = _three(spec.grid), spec.lds
    block = _three(spec.block) if spec.block else required_block(kernel)
    missing = len(kernel.explicit_args) - len(arguments)
    if triton := triton_cache.triton_launch(file.path, kernel):
        lds = triton.shared if lds is None else lds
        block = block or triton.block
        if block != triton.block:
            raise UsageError(
                f"Triton compiled {kernel.name} for a block of {triton.block[0]}, not {_spell(block)}."
            )
        if all(argument.offset is None for argument in arguments) and missing:
            if missing != triton_cache.EXTRA_ARGUMENTS:
                own = counted(len(kernel.explicit_args) - triton_cache.EXTRA_ARGUMENTS, "argument")
                raise UsageError(
                    f"{kernel.name} takes {own} beside Triton's two pointers, not {len(arguments)}."
                )
            arguments += triton.extra_arguments(math.prod(grid))
    if block is None:
        raise UsageError("The launch needs a block size: --block X[,Y[,Z]] (block in a recipe).")
    _check_shape(kernel, grid, block)
    slots = kernarg_slots(kernel, arguments)
    if lds is None and needs_dynamic_lds(source.code, kernel):
        raise forgotten(kernel)
    static, target = kernel.descriptor.group_segment_fixed_size, source.code.target
    if static + (lds or 0) > (limit := TARGETS[target].lds_bytes):
        asked = f"{static:,} static and {lds or 0:,} dynamic bytes of LDS"
        raise UsageError(f"{asked} exceed the {limit:,} that a workgroup has on {target}.")
    return LaunchStep(source, kernel, grid, block, lds, slots, prefix)


def required_block(kernel: Kernel) -> Dim3 | None:
    required = kernel.metadata.reqd_workgroup_size
    return required if required and all(required) else None


def largest_block(kernel: Kernel) -> int:
    return min(kernel.metadata.max_flat_workgroup_size or _LARGEST_BLOCK, _LARGEST_BLOCK)


def _check_shape(kernel: Kernel, grid: Dim3, block: Dim3) -> None:
    required = required_block(kernel)
    if required and block != required:
        raise UsageError(f"{kernel.demangled} requires a block of {_spell(required)}, not {_spell(block)}.")
    if math.prod(block) > largest_block(kernel):
        limit = f"at most {counted(largest_block(kernel), 'work-item')} in a block"
        raise UsageError(f"{kernel.demangled} allows {limit}, not {math.prod(block):,}.")
    if (
        max(math.prod(grid), *(groups * size for groups, size in zip(grid, block, strict=True)))
        > _LARGEST_GRID
    ):
        raise UsageError(f"A grid of {_spell(grid)} is too large; it counts workgroups, not work-items.")


def _three(sizes: tuple[int, ...]) -> Dim3:
    x, y, z = (*sizes, 1, 1)[:3]
    return x, y, z


def _spell(sizes: Dim3) -> str:
    return re.sub(r"(,1)+$", "", ",".join(map(str, sizes)))

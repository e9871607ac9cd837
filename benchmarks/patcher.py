"""The patcher's time and memory on production code, beside llvm-objdump and as the object grows.

`python -m benchmarks.patcher [speed] [scaling]` runs only one of the two tables.
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import psutil

from benchmarks import vendor
from benchmarks.waitcheck import find_objdump
from cdna.asmkernel import AsmKernel, build_kernels
from cdna.codeobject import CodeObject
from cdna.flow import Program
from cdna.isa import registers

_MIB = 1 << 20
_SAMPLE_SECONDS = 0.25
_ROUNDS = 3
_SCALES = (0.1, 1, 10)


@dataclass(frozen=True)
class _Cost:
    wall: float
    cpu: float
    memory: int  # the peak over all processes together, each shared page counted once


def _timed(command: Sequence[str | Path]) -> tuple[float, float]:
    """Wall and CPU seconds, with nothing watching: the patcher leaves no core idle for that."""
    start, before = time.perf_counter(), os.times()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return time.perf_counter() - start, cpu


def _watched(command: Sequence[str | Path]) -> _Cost:
    start, peak, cpu = time.perf_counter(), 0, dict[int, float]()
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            tree = [process, *process.children(recursive=True)]
            cpu |= {each.pid: sum(each.cpu_times()[:2]) for each in tree}
            peak = max(peak, sum(each.memory_full_info().pss for each in tree))
        time.sleep(_SAMPLE_SECONDS)
    if process.returncode:
        raise RuntimeError(f"{command[0]} exited with status {process.returncode}.")
    return _Cost(time.perf_counter() - start, sum(cpu.values()), peak)


def _apply(path: Path, folder: str) -> list[str | Path]:
    command = Path(sys.executable).with_name("patcher")
    return [command, "apply", path, "--fail-closed", "-o", Path(folder, "patched.hsaco")]


def _heading(name: str) -> str:
    return f"\n{name:26}{'wall s':>9}{'CPU s':>9}{'MiB':>9}"


def _row(name: str, cost: _Cost) -> str:
    return f"{name:26}{cost.wall:9.1f}{cost.cpu:9.1f}{cost.memory / _MIB:9.0f}"


def _speed() -> None:
    """The two take turns, and each gets its median times. Memory comes from one more run."""
    path, objdump = vendor.largest().path, find_objdump()
    print(_heading("CuPy's largest object"))
    with tempfile.TemporaryDirectory() as folder:
        commands = {"apply, with validation": _apply(path, folder)}
        commands |= {"llvm-objdump -d": [objdump, "-d", path]} if objdump else {}
        rounds = [[_timed(command) for command in commands.values()] for _ in range(_ROUNDS)]
        costs = []
        for (name, command), times in zip(commands.items(), zip(*rounds, strict=True), strict=True):
            wall, cpu = map(statistics.median, zip(*times, strict=True))
            costs.append(_Cost(wall, cpu, _watched(command).memory))
            print(_row(name, costs[-1]))
    if objdump:
        ours, peer = costs
        print(f"{'ratio':26}{ours.wall / peer.wall:9.2f}{ours.cpu / peer.cpu:9.2f}")
    else:
        print("No llvm-objdump on PATH knows gfx950, so there is no ratio.")


def _kernels_of(code: CodeObject, path: Path) -> Iterator[AsmKernel]:
    """Each kernel's bytes and resources, from which objects of other sizes can be linked."""
    program = Program(code)
    for kernel in code.kernels:
        function, descriptor = code.function_at(kernel.entry), kernel.descriptor
        assert function is not None
        used = program.graph(kernel).registers
        yield AsmKernel(
            f'.incbin "{path}", {code.file_offset(function.address)}, {function.size}',
            vgprs=descriptor.vgprs,
            agprs=registers.agprs_used(used),
            sgprs=registers.sgprs_used(used),
            scratch=descriptor.private_segment_fixed_size,
            max_block=kernel.metadata.max_flat_workgroup_size,
            end=False,
        )


def _scaling() -> None:
    """The smaller object has every tenth kernel, and the larger one has each kernel ten times."""
    largest = vendor.largest()
    kernels = list(_kernels_of(largest.code(), largest.path))
    print(_heading("share of its kernels"))
    costs, sizes = [], []
    with tempfile.TemporaryDirectory() as folder:
        for scale in _SCALES:
            chosen = kernels[:: round(1 / scale)] if scale < 1 else kernels * round(scale)
            path = Path(folder, "scaled.hsaco")
            path.write_bytes(build_kernels([replace(k, name=f"k{n}") for n, k in enumerate(chosen)]).data)
            costs.append(_watched(_apply(path, folder)))
            sizes.append(path.stat().st_size)
            print(_row(f"{scale:g} times, {sizes[-1] / _MIB:.1f} MiB", costs[-1]), flush=True)
    for (small, large), (before, after) in zip(pairwise(costs), pairwise(sizes), strict=True):
        ratios = (large.wall / small.wall, large.cpu / small.cpu, large.memory / small.memory)
        print(f"{f'ratio, at {after / before:.1f} in size':26}" + "".join(f"{each:9.1f}" for each in ratios))


def main(tables: Sequence[str] = ()) -> None:
    for name, table in {"speed": _speed, "scaling": _scaling}.items():
        if not tables or name in tables:
            table()


if __name__ == "__main__":
    main(sys.argv[1:])

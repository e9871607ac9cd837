"""The patcher's time and memory beside llvm-objdump's, on production code and on ten times as much.

`python -m benchmarks.patcher speed` leaves out the larger object.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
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
_ROUNDS = 2
_SCALE = 10
_OURS, _PEER = "patcher apply", "llvm-objdump -d"

_Command = Sequence[str | Path]


@dataclass(frozen=True)
class _Cost:
    wall: float
    cpu: float
    memory: float  # in MiB: the peak over all processes together, each shared page counted once


def _cost(command: _Command, *, watched: bool) -> _Cost:
    """Watching the memory takes a little time from the patcher, which leaves no core idle."""
    start, before, peak = time.perf_counter(), os.times(), 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while watched and process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            tree = [process, *process.children(recursive=True)]
            peak = max(peak, sum(each.memory_full_info().pss for each in tree))
        time.sleep(_SAMPLE_SECONDS)
    if status := process.wait():
        raise RuntimeError(f"{command[0]} exited with status {status}.")
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return _Cost(time.perf_counter() - start, cpu, peak / _MIB)


def _table(title: str, path: Path, folder: Path, objdump: str | None, rounds: int) -> _Cost:
    """Prints each command's best times, and returns the patcher's cost. The first round gives the memory."""
    patcher = Path(sys.executable).with_name("patcher")
    commands: dict[str, _Command] = {_OURS: [patcher, "apply", path, "--fail-closed", "-o", folder / "out"]}
    commands |= {_PEER: [objdump, "-d", path]} if objdump else {}
    runs = [
        {name: _cost(each, watched=not turn) for name, each in commands.items()} for turn in range(rounds)
    ]
    best = {
        name: _Cost(min(run[name].wall for run in runs), min(run[name].cpu for run in runs), first.memory)
        for name, first in runs[0].items()
    }
    print(f"\n{f'{title}, {path.stat().st_size / 1e6:.1f} MB':40}{'wall s':>9}{'CPU s':>9}{'MiB':>9}")
    for name, cost in best.items():
        print(f"{name:40}{cost.wall:9.1f}{cost.cpu:9.1f}{cost.memory:9.0f}")
    if objdump:
        _print_ratios("against the peer", best[_OURS], best[_PEER])
    return best[_OURS]


def _print_ratios(name: str, cost: _Cost, base: _Cost) -> None:
    ratios = (one / other for one, other in zip(astuple(cost), astuple(base), strict=True))
    print(f"{name:40}" + "".join(f"{ratio:9.2f}" for ratio in ratios), flush=True)


def _kernels_of(code: CodeObject, path: Path) -> Iterator[AsmKernel]:
    """Each kernel's name, bytes, arguments and resources, from which objects of other sizes can be linked."""
    program = Program(code)
    for kernel in code.kernels:
        function, descriptor = code.function_at(kernel.entry), kernel.descriptor
        assert function is not None
        used = program.graph(kernel).registers
        program.forget(kernel)
        yield AsmKernel(
            f'.incbin "{path}", {code.file_offset(function.address)}, {function.size}',
            name=kernel.name,
            args=[each.value_kind if each.hidden else each.size for each in kernel.metadata.args],
            vgprs=descriptor.vgprs,
            agprs=registers.agprs_used(used),
            sgprs=registers.sgprs_used(used),
            scratch=descriptor.private_segment_fixed_size,
            max_block=kernel.metadata.max_flat_workgroup_size,
            end=False,
        )


def _write_scaled(original: Path, out: Path) -> None:
    """Each kernel comes several times, so there is no more distinct code to decode."""
    kernels = list(_kernels_of(CodeObject(original.read_bytes()), original)) * _SCALE
    out.write_bytes(build_kernels([replace(k, name=f"{k.name}_{n}") for n, k in enumerate(kernels)]).data)


def main(tables: Sequence[str] = ()) -> None:
    path, objdump = vendor.largest().path, find_objdump()
    if not objdump:
        print("No llvm-objdump on PATH knows gfx950, so there is no peer.")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        base = _table("CuPy's largest object", path, folder, objdump, _ROUNDS)
        if "speed" not in tables:
            _write_scaled(path, folder / "scaled")
            scaled = _table(f"its kernels {_SCALE} times", folder / "scaled", folder, objdump, 1)
            _print_ratios("against CuPy's object", scaled, base)


if __name__ == "__main__":
    main(sys.argv[1:])

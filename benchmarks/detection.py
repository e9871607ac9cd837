"""How often one run of each patching engine finds a race that `exact` finds, at the setting of `overhead`.

A race is one `s_barrier` of a Triton kernel replaced by `s_nop`, where `exact` shows that it mattered.
"""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks.overhead import check, patching_engines, workloads
from cdna.codeobject import CodeObject
from cdna.isa import TARGETS, assemble
from engines.engine import find_engine
from engines.findings import FindingKind, Severity
from engines.result import EngineResult
from engines.sites import Class, discover

SCHEDULES = 10
WORKLOADS = ("matmul 256x256x1024", "attention 2x512x64")


def _without_each_barrier(code: CodeObject) -> Iterator[CodeObject]:
    nothing = assemble(TARGETS[code.target], "s_nop 0").raw
    for site in discover(code, code.kernels[0]):
        if site.kind is Class.BARRIER:
            offset = code.file_offset(site.address)
            yield CodeObject(code.data[:offset] + nothing + code.data[offset + len(nothing) :])


def _has_race(engine_result: EngineResult) -> bool:
    return any(
        each.kind is FindingKind.RACE and each.severity is Severity.ERROR for each in engine_result.findings
    )


def main() -> None:
    engines, exact = patching_engines(), find_engine("exact")
    print(f"Runs that found the race; in brackets, the races found in any of {SCHEDULES} schedules.")
    print(f"{'':22}{'races':>6}" + "".join(f"{engine.name:>15}" for engine in engines))
    for name in WORKLOADS:
        example = workloads()[name]
        mutants = _without_each_barrier(CodeObject(example.path.read_bytes()))
        racy = [code for code in mutants if _has_race(check(exact, example, code))]
        row = f"{name:22}{len(racy):>6}"
        for engine in engines:
            hits = [
                sum(_has_race(check(engine, example, code, seed)) for seed in range(SCHEDULES))
                for code in racy
            ]
            row += f"{f'{sum(hits) / max(len(racy) * SCHEDULES, 1):.0%} ({sum(map(bool, hits))})':>15}"
        print(row, flush=True)

"""Executed wave instructions, patched over original, for each engine that patches. Counts, not GPU times."""

from __future__ import annotations

from contextlib import closing
from statistics import fmean
from typing import TYPE_CHECKING

from cdna.codeobject import CodeObject
from cdna.device import Schedule
from cdna.emulator import Emulator
from engines.engine import Engine, EngineOptions, find_engine
from engines.result import EngineResult
from examples import triton
from patcher.probes import instrumenter_names

if TYPE_CHECKING:
    from examples.triton.example import Example

LIMITS = {"sampled": 1.3, "record-replay": 5, "supercollider": 5, "inline-shadow": 6}
SCHEDULES = 8  # each draws another sample


def workloads() -> dict[str, Example]:
    return {
        "matmul 112x80x208": triton.matmul(),
        "matmul 256x256x1024": triton.matmul(256, 256, 1024),
        "attention 2x144x64": triton.attention(),
        "attention 2x512x64": triton.attention(2, 512, 64),
    }


def patching_engines() -> list[Engine]:
    return list(map(find_engine, instrumenter_names()))


def check(engine: Engine, example: Example, code: CodeObject, seed: int = 0) -> EngineResult:
    with closing(Emulator()) as device, closing(engine.open(code, device, EngineOptions())) as session:
        session.dispatch(example.launch(code, example.upload(device)), Schedule(seed=seed))
        return session.result()


def main() -> int:
    engines, is_within = patching_engines(), True
    print(f"{'':22}{'original':>10}" + "".join(f"{engine.name:>15}" for engine in engines))
    for name, example in workloads().items():
        code = CodeObject(example.path.read_bytes())
        original = check(find_engine("exact"), example, code).wave_instructions
        row = f"{name:22}{original:>10,}"
        for engine in engines:
            results = [check(engine, example, code, seed) for seed in range(SCHEDULES)]
            ratio = round(fmean(each.wave_instructions for each in results) / original, 2)
            has_gaps = any(each.gaps for each in results)
            is_within &= not has_gaps and ratio <= LIMITS.get(engine.name, ratio)
            row += f"{'not checked':>15}" if has_gaps else f"{ratio:>14.2f}x"
        print(row, flush=True)
    print(f"{'limit':32}" + "".join(f"{LIMITS.get(engine.name, '-'):>14}x" for engine in engines))
    return 0 if is_within else 1

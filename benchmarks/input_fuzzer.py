"""What `fuzz run kernel` finds in seeded source mutants, and that it passes correct code.

    python -m benchmarks.input_fuzzer [MUTANTS [CONTROLS [SEED]]]

The mutants are of examples/fuzz/held_out, and the controls of all kernels in examples/fuzz. Mutants that
survive are printed, since only reading them tells a miss from an equivalent one.
"""

from __future__ import annotations

import itertools
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from benchmarks.source_mutants import FAULTS, REWRITES, SourceMutant, mutants
from cdna.toolchain import ToolchainError, compile_file
from fuzz.inputs.cases import cases
from fuzz.inputs.plan import load_plan
from fuzz.inputs.search import Search, open_harness, search
from wavesan_support.commandline import print_table

EXAMPLES = Path(__file__).parent.parent / "examples" / "fuzz"
_CASES = 200  # the command's default
_SECONDS = 2


def _fuzz(original: Path, source: Path, count: int, seed: int, seconds: int | None = None) -> Search:
    plan = load_plan(original.with_suffix(".toml"), {"source": str(source), "timeout": seconds})
    with open_harness(plan) as harness:
        return search(harness, itertools.islice(cases(plan, seed), count))


def _machine_code(source: Path) -> bytes:
    code = compile_file(source)
    descriptor = replace(code.kernels[0].descriptor, kernel_code_entry_byte_offset=0).encode()
    return descriptor + b"".join(code.read(span.start, len(span)) for span in code.code_ranges)


def _verdict(result: Search) -> str:
    if result.failure:
        return "fail, by the engine" if result.failure.report else "fail, by values"
    return "not_checked" if result.not_checked else "warn" if result.warnings else "pass"


def judge(mutant: SourceMutant, seed: int) -> str | None:
    """None if it does not compile, or compiles to the code of its original."""
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "mutant.hip"
        source.write_text(mutant.source)
        try:
            if _machine_code(source) == _machine_code(mutant.path):
                return None
        except ToolchainError:
            return None
        return _verdict(_fuzz(mutant.path, source, _CASES, seed, _SECONDS))


def _tally(pool: Iterable[SourceMutant], count: int, seed: int, expected: str) -> Counter[str]:
    verdicts: Counter[str] = Counter()
    judged = ((mutant, verdict) for mutant in pool if (verdict := judge(mutant, seed)))
    for mutant, verdict in itertools.islice(judged, count):
        verdicts[verdict] += 1
        if not verdict.startswith(expected):
            print(f"{verdict}: {mutant.line}", flush=True)
    return verdicts


def main(count: int = 20, controls: int = 500, seed: int = 1) -> None:
    held_out = sorted((EXAMPLES / "held_out").glob("*.hip"))
    tallies = {
        "mutants": _tally(mutants(held_out, FAULTS, seed), count, seed, "fail"),
        "equivalent rewrites": _tally(mutants(held_out, REWRITES, seed), count // 10, seed, "pass"),
    }
    rows = [[title, *each] for title, tally in tallies.items() for each in tally.most_common()]
    print_table([["what", "verdict", "count"], *rows])
    sys.stdout.flush()
    sources, started = sorted(EXAMPLES.rglob("*.hip")), time.process_time()
    results = [_fuzz(path, path, controls // len(sources), seed) for path in sources]
    passed = sum(result.passed.total() for result in results if not result.warnings)
    each = 1000 * (time.process_time() - started) / max(passed, 1)
    print(f"{passed:,} of {controls:,} control cases passed, at {each:.0f} ms of CPU each.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

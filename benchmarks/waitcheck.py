"""waitcheck's time beside `llvm-objdump -d`, and what it says about the vendor binaries."""

import resource
import shutil
import subprocess
import sys
import time
from collections import Counter, defaultdict

from benchmarks import vendor
from engines.engine import EngineOptions
from engines.findings import FindingKind
from engines.waitcheck.engine import ENGINE

_RUNS = 3


def find_objdump() -> str | None:
    names = (*(f"llvm-objdump-{version}" for version in range(24, 19, -1)), "llvm-objdump")
    for path in filter(None, map(shutil.which, names)):
        trial = [path, "-d", str(vendor.sample("aiter", count=1)[0].path)]
        if b"s_endpgm" in subprocess.run(trial, capture_output=True, check=False).stdout:
            return path
    return None


def _seconds(command: list[str]) -> tuple[float, float]:
    """Wall and CPU time of a whole process."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
    wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def _speed() -> None:
    path = str(vendor.largest().path)
    commands = {"waitcheck": [sys.executable, "-m", "wavesan", "check", path, "--engine", "waitcheck"]}
    if objdump := find_objdump():
        commands["llvm-objdump -d"] = [objdump, "-d", path]
    runs = [{name: _seconds(command) for name, command in commands.items()} for _ in range(_RUNS)]
    best = {name: [min(run[name][part] for run in runs) for part in (0, 1)] for name in commands}
    print(f"CuPy's largest object, best of {_RUNS} processes\n{'':18}{'wall s':>8}{'CPU s':>8}")
    for name, (wall, cpu) in best.items():
        print(f"{name:18}{wall:8.2f}{cpu:8.2f}")
    if objdump:
        wall, cpu = (ours / peer for ours, peer in zip(*best.values(), strict=True))
        print(f"{'ratio':18}{wall:8.2f}{cpu:8.2f}")
    else:
        print("No llvm-objdump on PATH knows gfx950, so there is no ratio.")


def _findings(name: str, target: str) -> None:
    pairs: Counter[tuple[str, str]] = Counter()
    latency: Counter[tuple[str, str]] = Counter()
    groups, objects = defaultdict(set), defaultdict(set)
    every, gaps = vendor.objects(name, target), 0
    for each in every:
        engine_result = ENGINE.analyze_static(each.code(), EngineOptions())
        gaps += len(engine_result.gaps)
        for finding in engine_result.findings:
            cause = finding.group.split()[1]
            row = (
                finding.severity.value,
                f"missing {cause}" if finding.kind is FindingKind.MISSING_WAIT else cause,
            )
            pairs[row] += 1
            latency[row] += "latency" in finding.tags
            groups[row].add((each.name, finding.group))
            objects[row].add(each.name)
    failing = {each for (severity, _), names in objects.items() if severity == "error" for each in names}
    print(f"\n{name} {target}: {len(every):,} objects, {len(failing):,} with errors, {gaps} gaps")
    if pairs:
        print(f"{'':30}{'objects':>8}{'groups':>8}{'pairs':>9}{'latency':>9}")
    for row in sorted(pairs):
        counts = f"{len(objects[row]):8,}{len(groups[row]):8,}{pairs[row]:9,}{latency[row]:9,}"
        print(f"{row[0]:8}{row[1]:22}{counts}", flush=True)


def main() -> None:
    _speed()
    for name in ("cupy", "aiter"):
        _findings(name, "gfx950")


if __name__ == "__main__":
    main()

"""Runs the same sequences on AMD's runtime and on wavesan's, and holds each difference against the list."""

import json
import os
import re
import subprocess
import sys
import tomllib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from tests.wavesan.server.building import build_program
from tests.wavesan.server.running import run
from tools.real_runtime import start

_HERE = Path(__file__).parent
_ROOT = _HERE.parents[3]
_HASTY, _PATIENT = 2, 20  # samples that must show a runtime at rest
_BATCH = 1000  # sequences in one process
_CRASH = "the process ends"
_AMD_SETTINGS = {
    "GPU_STREAMOPS_CP_WAIT": "1",  # a gate is then a barrier packet, and no kernel that spins
    "GPU_MAX_HW_QUEUES": "16",  # streams that shared a queue would wait for each other by chance
    "DEBUG_HIP_FORCE_GRAPH_QUEUES": "1",  # and so would the branches of graphs
    "GPU_FORCE_BLIT_COPY_SIZE": "1024",  # and copies that share a copy engine
}
LISTED = tomllib.loads((_HERE / "differences.toml").read_text())


@dataclass
class Comparison:
    calls: Counter = field(default_factory=Counter)  # that were compared, by name
    waits: int = 0
    refusals: int = 0
    whole: int = 0  # sequences that were compared to their end
    listed: Counter = field(default_factory=Counter)
    unlisted: dict = field(default_factory=dict)  # the trace up to the difference, by seed

    def add(self, seed, amd, ours):
        for index, ((call, theirs), (our_call, mine)) in enumerate(zip(amd, ours, strict=False)):
            if (call, theirs) != (our_call, mine):
                is_same_call = call == our_call or theirs == _CRASH
                name = _listed_as(our_call, theirs, mine, amd[:index]) if is_same_call else None
                if name is None:
                    lines = [f"{each} -> {outcome}" for each, outcome in amd[:index]]
                    self.unlisted[seed] = "\n".join([*lines, f"{our_call} -> AMD: {theirs}; wavesan: {mine}"])
                    return
                self.listed[name] += 1
                if not LISTED[name].get("harmless"):
                    return
            if call.startswith("hip"):
                self.calls[call.partition("(")[0]] += 1
                self.waits += " waits" in theirs
                self.refusals += not theirs.startswith(("Success", "NotReady"))
        self.whole += 1

    def describe(self):
        return "\n".join(
            [
                *(f"Seed {seed}:\n{trace}\n" for seed, trace in list(self.unlisted.items())[:20]),
                f"{self.calls.total():,} calls of {len(self.calls)} functions were compared: {self.waits:,} "
                f"waited and {self.refusals:,} were refused.",
                f"{self.whole:,} sequences were compared to their end.",
                f"{len(self.unlisted)} sequences have an unlisted difference: {list(self.unlisted)}.",
                *(f"{count:6,} {name}" for name, count in self.listed.most_common()),
            ]
        )


def _listed_as(call, amd, ours, earlier):
    seen = {"call": call, "amd": amd, "wavesan": ours}
    for name, entry in LISTED.items():
        is_due = "after" not in entry or any(re.fullmatch(entry["after"], each) for each, _ in earlier)
        if is_due and all(re.fullmatch(entry[key], seen[key]) for key in seen):
            return name
    return None


def build_library(folder):
    return build_program(_HERE / "library.hip", folder, "-shared", "-fPIC", target="gfx942")


def _command(library, server, patience, traces, seeds):
    return [
        sys.executable,
        "-m",
        f"{__package__}.driver",
        *map(str, (library, server, patience, traces, *seeds)),
    ]


def _on_amd(command, library):
    environment = os.environ | start.environment() | _AMD_SETTINGS
    environment["LD_PRELOAD"] = f"{library}:{environment['LD_PRELOAD']}"
    subprocess.run(command, cwd=_ROOT, env=environment, check=False)


def _on_wavesan(command, library):
    report = run(*command, target="gfx942", gpus=1, timeout=None, env={"PYTHONPATH": str(_ROOT)})
    assert report.verdict != "error" or report.program_exit, report.reason


def traces_of(side, library, seeds, patience):
    """A sequence in which the process ends gets a trace that says so, and a new process takes the rest."""
    run_there, server = (_on_amd, 0) if side == "amd" else (_on_wavesan, os.getpid())
    traces = []
    while batch := seeds[len(traces) :][:_BATCH]:
        file = library.with_name(f"{side}-{patience}-{batch[0]}.jsonl")
        run_there(_command(library, server, patience, file, batch), library)
        texts = file.read_text().split("null\n")
        *whole, rest = ([json.loads(line) for line in text.splitlines()] for text in texts)
        traces += whole if len(whole) == len(batch) else [*whole, [*rest, [side, _CRASH]]]
    return traces


def compare(library, seeds):
    """A busy machine can make a call seem to wait, so a sequence that differs runs again more patiently."""
    pairs, differing = {}, list(seeds)
    for patience in (_HASTY, _PATIENT):
        with ThreadPoolExecutor(1) as pool:  # each side mostly sleeps
            amd = pool.submit(traces_of, "amd", library, differing, patience)
            ours = traces_of("wavesan", library, differing, patience)
            pairs.update(zip(differing, zip(amd.result(), ours, strict=True), strict=True))
        comparison = Comparison()
        for seed, (amd, ours) in pairs.items():
            comparison.add(seed, amd, ours)
        if not (differing := list(comparison.unlisted)):
            break
    return comparison

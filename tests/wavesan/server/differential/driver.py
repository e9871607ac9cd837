"""`python -m ...driver LIBRARY SERVER PATIENCE TRACES SEED...` writes each trace as JSON lines and `null`.

With one seed it also prints each call before it makes it, which shows where a runtime crashes or hangs.
"""

import faulthandler
import json
import sys
from contextlib import suppress
from pathlib import Path

from tests.wavesan.server.differential import rules
from tests.wavesan.server.differential.runtime import Runtime
from tests.wavesan.server.differential.sequence import Buffers, Ended, Sequence

_STEPS = 12
_MOST_SECONDS = 60  # for a sequence


class Trace(list):
    """It is written as it grows, since a runtime may crash."""

    def __init__(self, file):
        self._file = file

    def append(self, entry):
        super().append(entry)
        print(json.dumps(entry), file=self._file)


def run_sequence(s):
    """Each takes a few areas only, so that it gets deep into them."""
    areas = s.random.sample(sorted(rules.AREAS), s.pick(2, 3, 4))
    for step in (rules.create_stream, rules.create_stream, *[rules.create_event] * 2 * ("events" in areas)):
        step(s)
    if s.chance(0.7):
        rules.close_gate(s)
    if "capture" in areas:
        rules.begin_capture(s)
    with suppress(Ended):
        for _ in range(_STEPS):
            s.pick(*rules.AREAS[s.pick(*areas)])(s)
        if s.capturing:
            rules.end_capture(s)
    s.finish()


def main(library, server, patience, traces, *seeds):
    runtime = Runtime(library, int(server), int(patience))
    buffers = Buffers(runtime)
    with Path(traces).open("w", buffering=1) as file:
        for seed in map(int, seeds):
            faulthandler.dump_traceback_later(_MOST_SECONDS, exit=True)
            sequence = Sequence(runtime, buffers, seed, Trace(file), echoes=len(seeds) == 1)
            run_sequence(sequence)
            print("null", file=file)


if __name__ == "__main__":
    main(*sys.argv[1:])

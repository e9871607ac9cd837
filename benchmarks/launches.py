"""What a launch costs under `wavesan run`, and how that grows with allocations and streams."""

import subprocess
import sys
import tempfile
from pathlib import Path

from wavesan_support.commandline import print_table

_SOURCE = Path(__file__).with_suffix(".hip")
_WAVESAN = (sys.executable, "-m", "wavesan")
_ROWS = (
    ("a trivial launch, against a round trip over a Unix socket", "launch", "round-trip", 10),
    ("the same launch with the same arguments again", "repeat", "round-trip", 10),
    ("5,000 allocations with a launch on each, against 500", "allocations-5000", "allocations-500", 12),
    ("5,000 streams with a launch on each, against 500", "streams-5000", "streams-500", 12),
)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "launches")
        subprocess.run([*_WAVESAN, "cc", "-O2", _SOURCE, "-o", program], check=True)
        done = subprocess.run([*_WAVESAN, "run", "--", program], check=True, capture_output=True, text=True)
    lines = (line.split() for line in done.stdout.splitlines() if line.startswith("measured "))
    times = {name: float(microseconds) for _, name, microseconds in lines}
    rows = [
        (
            what,
            f"{times[ours]:,.0f}",
            f"{times[peer]:,.1f}",
            f"{times[ours] / times[peer]:.1f}",
            f"at most {goal}",
        )
        for what, ours, peer, goal in _ROWS
    ]
    print_table([("what", "wall µs", "peer", "ratio", "goal"), *rows])


if __name__ == "__main__":
    main()

"""`wavesan cc`, and the program `wavesan-cc` for tools that want a compiler of one word."""

import signal
import sys
from typing import Annotated

from typer import Argument

from wavesan.cc import driver


def cc(flags: Annotated[list[str] | None, Argument(metavar="FLAGS...", help="As for hipcc.")] = None) -> int:
    """Build a whole HIP program, with or without ROCm. It takes hipcc's flags."""
    return driver.run(flags or [])


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the temporary files are removed
    try:
        sys.exit(driver.run(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)

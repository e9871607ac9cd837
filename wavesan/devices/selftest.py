"""The self-test that each build must pass on the emulator before it may use a GPU.

The test is the adversarial corpus and the saved fuzz inputs. They belong to a higher layer, which registers
them as an entry point.
"""

import os
import sys
from contextlib import suppress
from importlib.metadata import entry_points
from pathlib import Path

from cdna.device import DeviceError
from wavesan.build import build_id, tool_versions
from wavesan.devices.environment import clean_environment
from wavesan_support.bounded import run_command
from wavesan_support.files import state_folder, write_atomically
from wavesan_support.limits import Limits

_COMMAND = (sys.executable, "-P", "-m", __spec__.name)
_LIMITS = Limits(seconds=1800, memory=None)


def record() -> Path:
    """The file whose presence says that this build has passed."""
    return state_folder() / "gate" / "-".join([build_id(), *tool_versions().values()])


def require_selftest() -> None:
    """Runs the corpus on the emulator where there is no record of that. Raises DeviceError if it fails."""
    if record().is_file():
        return
    print(
        "wavesan: running the corpus on the emulator, once, before this build may use a GPU", file=sys.stderr
    )
    run = run_command(_COMMAND, _LIMITS, env=clean_environment(os.environ))
    if not run.finished or run.value:
        raise DeviceError("This build fails its own corpus, so it may not use a GPU; see `fuzz run corpus`.")
    with suppress(OSError):  # without a record, the next run only takes longer
        write_atomically(record(), run.stdout)


if __name__ == "__main__":
    (point,) = entry_points(group="wavesan.selftest", name="corpus")
    sys.exit(point.load()())

"""Fetches the kernels and writes the arrays that the recipes in this folder read."""

import sys

from examples.aiter import EXAMPLES, FOLDER, prepare
from wavesan_support.wheels import WheelUnavailable

try:
    for name in EXAMPLES:
        prepare(name)
        print(f"wavesan check {FOLDER / name}.toml")
except WheelUnavailable as error:
    sys.exit(str(error))

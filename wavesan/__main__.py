"""`python -m wavesan`."""

import sys

from wavesan_support.launcher import launch

sys.argv[0] = "wavesan"
launch("wavesan")

"""The console scripts. Each holds signals back while it imports, so that Ctrl-C never shows a traceback."""

import os
import resource
import signal
import sys
from functools import partial
from importlib import import_module

INTERRUPTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_LEAST_MEMORY = 128 << 20


def launch(name: str) -> None:
    """Runs `NAME.cli.main`, in which `commandline.run` lets the signals through again."""
    signal.pthread_sigmask(signal.SIG_BLOCK, INTERRUPTS)
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    if limit != resource.RLIM_INFINITY:
        # NumPy's BLAS ends the process with status 1, which means a finding, if its buffers do not fit.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        if limit < _LEAST_MEMORY:
            print(f"{name}: There is too little memory under `ulimit -v {limit // 1024}`.", file=sys.stderr)
            sys.exit(4)
    import_module(f"{name}.cli").main()


fuzz = partial(launch, "fuzz")
patcher = partial(launch, "patcher")
quarantine = partial(launch, "quarantine")
wavesan = partial(launch, "wavesan")

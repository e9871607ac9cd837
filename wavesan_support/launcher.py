"""The console scripts. Each holds signals back while it imports, so that Ctrl-C never shows a traceback."""

import signal
import sys
from functools import partial
from importlib import import_module

INTERRUPTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def launch(name: str) -> None:
    """Runs `NAME.cli.main`, in which `commandline.run` lets the signals through again."""
    signal.pthread_sigmask(signal.SIG_BLOCK, INTERRUPTS)
    try:
        main = import_module(f"{name}.cli").main
    except MemoryError:
        print(f"{name}: There is too little memory to start; see `ulimit -v`.", file=sys.stderr)
        sys.exit(4)
    main()


fuzz = partial(launch, "fuzz")
patcher = partial(launch, "patcher")
quarantine = partial(launch, "quarantine")
wavesan = partial(launch, "wavesan")

"""Python runs this when it starts: `wavesan run` copies it into a folder that it puts first in PYTHONPATH."""

import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path


def _start(folder: Path) -> None:
    if sys.version_info >= (3, 10):  # noqa: UP036 (the program may start any Python, and torch needs 3.10)
        from wavesan.frontend.startup import start_under_run  # noqa: PLC0415 (older ones cannot read it)

        start_under_run(str(folder))
    # This file hides the environment's own, if that has one.
    spec = PathFinder.find_spec(__name__, [each for each in sys.path if Path(each) != folder])
    if spec and spec.loader:
        sys.modules[__name__] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


if __name__ == "sitecustomize":
    _start(Path(__file__).parent)

"""`wavesan run`: the server that stands behind a program's HIP calls. docs/guides/run.md describes it."""

from wavesan.server.command import emulated_runtime, run_program

__all__ = ["emulated_runtime", "run_program"]

"""`wavesan run`: the server that stands behind a program's HIP calls. docs/guides/run.md describes it."""

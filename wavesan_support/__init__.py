"""Bounded subprocesses, atomic files, the disk cache and command-line helpers, for all other packages."""

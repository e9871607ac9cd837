"""Bounded subprocesses, files, the disk cache and the command line: what every other package stands on."""

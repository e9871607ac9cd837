"""The checks that run inside the emulator. Each is a cdna.emulator.observer.Observer with an entry point."""

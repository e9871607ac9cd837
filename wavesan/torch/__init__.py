"""The `cuda` device for a torch that has no GPU. It runs inside the program: see wavesan.frontend."""

"""The server's side of torch and Triton programs. wavesan.frontend is the program's side."""

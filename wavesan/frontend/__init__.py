"""What runs inside a Python program, for torch and Triton alike: start-up, and the connection to the server.

The program's environment need not hold wavesan. So this package, wavesan.torch and Triton's driver import
only each other and the standard library, and they work on Python 3.10.
"""

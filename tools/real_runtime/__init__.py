"""A test rig that runs AMD's own HIP and ROCr over a mock kernel driver, whose GPU is the emulator."""

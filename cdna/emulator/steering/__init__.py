"""Makes one instruction take the least usual outcome that the memory model allows, to show a race."""

"""The supercollider engine: probes delay a wave at an access, and see whether the bytes change."""

"""The sampled engine: probes set and check watchpoints at a small share of a kernel's accesses."""

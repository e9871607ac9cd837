"""`wavesan cc`: builds whole HIP programs from hipcc's flags. docs/guides/cc.md describes it."""

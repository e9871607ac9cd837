"""The subcommands of `wavesan`."""

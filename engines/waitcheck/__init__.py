"""The static engine: missing waits and wait states over the control-flow graph, with no launch."""

"""Stores the failures of the patcher and the fuzzers, and replays, minimizes and exports them."""

"""`wavesan fix`: inserts what a kernel lacks, and checks the result. docs/guides/fix.md describes it."""

"""Measures what each engine detects: workloads, their mutants, an independent oracle, and the tables."""

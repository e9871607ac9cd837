"""Finds values from unwritten LDS that reach an address, a branch, or arithmetic that is stored."""

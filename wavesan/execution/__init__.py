"""Runs the launches of a recipe or a program under an engine."""

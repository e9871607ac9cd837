"""What to check: the recipe that flags, recipe files and the Python API all describe."""

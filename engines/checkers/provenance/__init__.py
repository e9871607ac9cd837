"""Finds accesses that leave the allocation that their pointer came from, even if they land in another."""

"""Finds lanes of one wave that lose each other's updates, or store different values to one address."""

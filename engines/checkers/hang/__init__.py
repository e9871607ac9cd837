"""Finds dispatches in which no wave can ever end."""

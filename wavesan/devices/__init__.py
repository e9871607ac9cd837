"""Opens a device, and guards the use of a GPU."""

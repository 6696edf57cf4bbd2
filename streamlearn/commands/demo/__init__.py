"""`streamlearn demo`."""

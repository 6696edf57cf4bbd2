"""`streamlearn check`."""

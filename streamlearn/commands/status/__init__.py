"""`streamlearn status`."""

"""`streamlearn restore`."""

"""`streamlearn evaluate`."""

"""JSON, which is read and written a batch at a time in compiled code."""

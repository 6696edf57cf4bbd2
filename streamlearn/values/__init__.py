"""One reading of values, for topics, files, `serve` and the library."""

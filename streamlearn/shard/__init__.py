"""One partition's state machine."""

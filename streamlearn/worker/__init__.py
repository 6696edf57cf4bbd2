"""The worker. Start at `loop.py`, which calls all the other parts."""

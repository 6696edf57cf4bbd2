"""What a value means, wherever it comes from. `kinds.py` has the table of kinds, and the rest are grammars."""

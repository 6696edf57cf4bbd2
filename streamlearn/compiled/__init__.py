"""What all Numba code shares: vector maths, hashing and the cache."""

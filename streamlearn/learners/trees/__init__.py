"""Gradient-boosted trees: the member, and a file each for binning, growing and predicting."""

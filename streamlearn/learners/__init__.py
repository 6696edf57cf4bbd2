"""The learners: arrays in, scores out."""

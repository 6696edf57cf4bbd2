"""`auto`: an ensemble of learners and an online blend of their scores, with nothing to tune."""

from streamlearn.learn.auto.ensemble import Auto, Explanation

__all__ = ["Auto", "Explanation"]

"""`auto`: an ensemble of learners and an online blend of their scores, with nothing to tune."""

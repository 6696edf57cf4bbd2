"""DualSGD and FOGD, by the paper's rules."""

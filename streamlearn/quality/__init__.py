"""How good the served predictions were."""

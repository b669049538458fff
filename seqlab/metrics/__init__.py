"""Reported metrics, from the reference scorers, and the rewards that imitate them on the device."""

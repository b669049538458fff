"""Shows saved results. Nothing here computes any."""
